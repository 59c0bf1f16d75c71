// The types that the pages share. Those of the server's answers are in api.d.ts.

/** What a page is given. `signal` fires when the reader has left it. */
type Context = { view: URLSearchParams; overview: Overview; signal: AbortSignal };
type Child = Node | string | null | undefined | false | Child[];
type Params = Record<string, string | number | string[] | null | undefined>;
