// The types that the pages share. Those of the server's answers are in api.d.ts.

/** What a page is given. `signal` fires when the reader has left it. A report has no server, and only one `window` of the timeline. */
type Context = { view: URLSearchParams; overview: Overview; signal: AbortSignal; window?: TimelineAnswer };
/** A span of the timeline. Its `row` or `node` tells it from others with the same times. */
type SpanAddress = { worker: number; start_ns: number; duration_ns: number; row?: number; node?: number | null };
type Child = Node | string | null | undefined | false | Child[];
type Params = Record<string, string | number | string[] | null | undefined>;
