// The answers of docs/http.md, as far as the pages read them. Times are nanoseconds.

type Answer = { caveats: string[] };
type Info = { version: string; live: boolean };
type HostState = { name: string; status: string; reason: string; events?: number };
type Session = Answer & { session_id: string; state: string; created_ns: number; error: string; hosts: HostState[] };
type Sessions = Answer & { sessions: Session[] };

type LiveWorker = {
  name: string; rank: number | null; job: string; last_step: number | null; step_ns: number | null;
  wait_ns: number | null; recent_step_ns?: number[];
};
type LiveHost = { name: string; connected: boolean; workers: LiveWorker[] };
type Alert = {
  kind: string; summary: string; session_id: string | null;
  workers: { host: string; worker: string; blamed: boolean; stack: string[] | null }[];
};
type Status = Answer & { hosts: LiveHost[]; alerts: Alert[] };

type Finding = {
  cause: string; hosts: string[]; ranks: number[]; op: string | null; saving_ns_per_step: number | null;
  summary: string; evidence: string[]; advice: string;
};
type Diagnosis = {
  verdict: string; summary: string; advice: string | null; findings: Finding[]; step_ns: number | null;
  heaviest_ops: { name: string; ns_per_step: number }[];
};
type JobWorker = { id: number; label: string; host: string; rank: number | null; blamed: boolean; parts: number[] | null };
type Heat = { columns: [number, number][]; own_ns: (number | null)[][]; excess_ns: (number | null)[][] };
type Overview = Answer & {
  diagnosis: Diagnosis; hosts: HostState[]; workers: JobWorker[]; culprit: number | null; peer: number | null;
  focus: { step: number; start_ns: number; end_ns: number } | null; end_ns: number; heat: Heat;
};

type Step = { step: number; start_ns: number; duration_ns: number; parts: number[] };
type StepOp = { name: string; kind: string; ns: number; peers_ns: number | null };
type WorkerStep = Answer & { worker: JobWorker; steps: Step[]; step: number | null; peer_parts: number[] | null; ops: StepOp[] };

type HostTime = { host: string; self_ns: number };
type Op = {
  name: string; on: string; count: number; total_ns: number; self_ns: number; spread_ns: number | null;
  most: HostTime | null; least: HostTime | null;
};
type Ops = Answer & { ops: Op[]; matched: number; self_ns: number };
type Frame = { name: string; value: number; children?: Frame[]; node?: string | null };
type Flame = Answer & { root: Frame };
type Neighbour = { name: string; op: string; self_ns: number };
type GraphNode = Answer & Neighbour & {
  devices: string[]; shapes: unknown[]; stack: string[]; count: number; hosts: { name: string; self_ns: number }[];
  inputs: Neighbour[]; consumers: Neighbour[];
};
type Counter = { name: string; unit: string; points: [number, number][] };
type Memory = Answer & {
  ops: { name: string; count: number; requested_bytes: number; peak_bytes: number; output_bytes: number }[];
  workers: { id: number; requested_bytes: number; allocator_peak_bytes: number }[];
  counters: (Counter & { host: string })[];
};
type Change = {
  name: string; before_ns: number; after_ns: number; change_ns: number; noise_ns: number; significant: boolean;
  host?: Change | null;
};
type Diff = Answer & { verdict: string; summary: string; step: Change | null; parts: Change[]; ops: Change[]; hosts: Change[] };

type SpanRow = { lane: string; depth: number; spans: number[][] };
type Track = { id: number; bands: number[][]; steps: number[][]; calls: number[][]; rows?: SpanRow[]; counters?: Counter[] };
type Timeline = Answer & { from_ns: number; to_ns: number; resolution_ns: number; names: string[]; workers: Track[] };
type Match = { worker: number; name: string; start_ns: number; duration_ns: number };
type Matches = Answer & { count: number; matches: Match[] };

/** What a page is given. `signal` fires when the reader has left it. */
type Context = { view: URLSearchParams; overview: Overview; signal: AbortSignal };
type Child = Node | string | null | undefined | false | Child[];
type Params = Record<string, string | number | string[] | null | undefined>;
