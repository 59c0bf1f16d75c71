// The answers that the pages read. Times are nanoseconds.
// Generated from the Rust types by `cargo test -p fleetprof-analysis web_types`. Do not edit.

type Alert = { id: number, kind: AlertKind, job: string, raised_ns: number,
/**
 * Absent while it is open.
 */
cleared_ns: number | null, summary: string, workers: Array<AlertWorker>,
/**
 * The capture that the aggregator started for it. Once that is stored, its verdict and diagnosis follow.
 */
session_id: string | null, verdict: string | null, diagnosis: string | null, };

type AlertKind = "slowdown" | "straggler" | "stall" | "hang";

type AlertWorker = { host: string, worker: string, rank: number | null, last_step: number | null, blamed: boolean, reason: string,
/**
 * Outermost first.
 */
stack: Array<string>,
/**
 * The places in `stack` of the frames that are in the job's own code.
 */
own_frames: Array<number>, };

type Cause = "input" | "compute" | "pause" | "stage" | "workload" | "network" | "hang" | "launch" | "sync" | "communication" | "bubble" | "compile" | "checkpoint";

type CauseChange = { cause: Cause,
/**
 * What a fix would save in the mean step. Null where the diagnosis does not find the cause.
 */
before_ns: number | null, after_ns: number | null, change_ns: number,
/**
 * These two are of its largest finding, in the profile where it costs more.
 */
ranks: Array<number>, summary: string, };

/**
 * Times are means for one worker and typical step.
 */
type Change = { name: string, before_ns: number, after_ns: number, change_ns: number,
/**
 * A change within this is no evidence.
 */
noise_ns: number, significant: boolean, };

type CollectiveMember = { call: SpanLink,
/**
 * For the last of these members to come.
 */
wait_ns: number, };

/**
 * The calls of one group, kind and size. Times add up all the calls, and are means over the members.
 */
type CollectiveRow = { kind: string, group: string | null,
/**
 * What the job made the group for.
 */
description: string | null,
/**
 * Which kind of parallelism it serves, by its description or its traffic.
 */
axis: string | null,
/**
 * Those that are known, rising.
 */
ranks: Array<number>,
/**
 * How many ranks or devices take part in a call.
 */
members: number | null, dtype: string | null,
/**
 * Of one call.
 */
bytes: number | null, count: number, duration_ns: number,
/**
 * When no work ran beside the calls.
 */
exposed_ns: number,
/**
 * How many of the calls the profile has of every member. Transfer, wait and who came last are over these.
 */
whole_count: number,
/**
 * From the last member's start on.
 */
transfer_ns: number | null, wait_ns: number | null, bus_bytes_per_s: number | null,
/**
 * Over the whole duration, which needs no other member's trace. Waiting only lowers it.
 */
least_bus_bytes_per_s: number | null,
/**
 * The member that came last most often.
 */
last_rank: number | null, last_host: string | null,
/**
 * None unless its worker has several.
 */
last_device: string | null, last_count: number | null, };

type CollectivesAnswer = {
/**
 * The most exposed first.
 */
collectives: Array<CollectiveRow>,
/**
 * How many steps the rows add up.
 */
steps: number, caveats: string[], };

type CounterUnit = "percent" | "bytes" | "bytes/s" | "MHz" | "W" | "°C" | "";

type DiagnosisAnswer = {
/**
 * The whole job's, whatever the filter.
 */
verdict: Verdict, summary: string,
/**
 * What would speed up a healthy job.
 */
advice: string | null, step_ns: number, ideal_step_ns: number, slowdown: number,
/**
 * The one that gives the verdict first, and then the largest saving.
 */
findings: Array<FindingAnswer>,
/**
 * The steps that were compared.
 */
steps: Array<number>,
/**
 * A worker's mean step.
 */
parts: Parts<number>, heaviest_ops: Array<HeavyOp>, layout: LayoutSizes,
/**
 * The whole job's, whatever the filter.
 */
utilization: Utilization, caveats: string[], };

type DiffAnswer = { verdict: DiffVerdict, summary: string,
/**
 * The one of `causes` that explains a slower or faster step, if any does.
 */
cause: Cause | null, step: Change, parts: Array<Change>,
/**
 * Null if all steps are typical.
 */
set_aside: SetAside | null,
/**
 * All that either diagnosis finds, the largest change first.
 */
causes: Array<CauseChange>,
/**
 * Significant changes first, and then by size. So are the hosts and the ranks.
 */
ops: Array<OpChange>, hosts: Array<WorkChange>, ranks: Array<RankChange>, caveats: string[], };

type DiffVerdict = "slower" | "faster" | "unchanged" | "unknown";

/**
 * What the worker was doing. `part` is a place among compute, input, transfer, wait and idle.
 */
type DrawnBand = [start_ns: number, duration_ns: number, part: number];

/**
 * Calls with one `collective` number are the same collective on several workers.
 */
type DrawnCall = [start_ns: number, duration_ns: number, collective: number, wait_ns: number];

type DrawnCounter = { name: string, unit: CounterUnit,
/**
 * Each is a time and a value.
 */
points: Array<[number, number]>, };

type DrawnRow = {
/**
 * Its place among all the worker's rows.
 */
row: number, lane: string, depth: number, spans: Array<DrawnSpan>, };

/**
 * `name` and `kind` are places in the answer's lists. A `count` above 1 is a sum, named after its longest span.
 */
type DrawnSpan = [start_ns: number, duration_ns: number, name: number, kind: number, count: number];

type DrawnStep = [start_ns: number, duration_ns: number, step: number];

type DrawnWorker = { id: number, bands: Array<DrawnBand>, steps: Array<DrawnStep>, calls: Array<DrawnCall>,
/**
 * Only for an open worker.
 */
rows?: Array<DrawnRow>,
/**
 * Only for the first open worker of its host.
 */
counters?: Array<DrawnCounter>, };

type FindingAnswer = { cause: Cause, hosts: Array<string>, ranks: Array<number>, workers: Array<string>,
/**
 * As `gpu:1`.
 */
devices: Array<string>, op: string | null,
/**
 * As `transformer.h.1.mlp`.
 */
module: string | null,
/**
 * As `train.py:42`, in the user's own code.
 */
source: string | null, steps: Array<number>, saving_ns_per_step: number, summary: string, evidence: Array<string>, advice: string, };

type Fix = {
/**
 * A place among the diagnosis's findings.
 */
finding: number, place: Place | null, };

type FlameAnswer = { root: FlameFrame, caveats: string[], };

type FlameFrame = { name: string, value: number,
/**
 * The node's whole name, where the frame is one.
 */
node: string | null,
/**
 * Largest first.
 */
children: Array<FlameFrame>, };

type FleetStatus = { hosts: Array<LiveHost>, sessions: Array<Session>, alerts: Array<Alert>, cleared_alerts: Array<Alert>, caveats: string[], };

type Grouping = "op" | "module" | "category";

/**
 * The tables have a row for each worker, and null for a step that was not traced.
 */
type Heat = {
/**
 * Each column's first and last step. One that covers several shows the worst.
 */
columns: Array<[number, number]>,
/**
 * The step less transfer and wait.
 */
own_ns: Array<Array<number | null>>,
/**
 * Own time less the median of the worker's peers.
 */
excess_ns: Array<Array<number | null>>, };

type HeavyOp = { name: string, ns_per_step: number, };

type HostCounter = { host: string, name: string, unit: CounterUnit,
/**
 * Each is a time and a value.
 */
points: Array<[number, number]>, };

type HostState = { name: string, status: string, reason: string, };

/**
 * Of all workers, whatever the filter. Each list is sorted and has no repeats. What no trace says is left out.
 */
type JobIdentity = { names: Array<string>, commands: Array<string>,
/**
 * Each with its version.
 */
frameworks: Array<string>,
/**
 * Each model, and how many there are of it.
 */
devices: Array<[string, number]>, hosts: number, processes: number,
/**
 * The ranks of the whole job, also those that have no trace here.
 */
world_size: number | null, };

/**
 * A device, or a worker that has none.
 */
type JobWorker = { id: number, label: string, host: string, rank: number | null,
/**
 * Of a pipeline, from 0.
 */
stage: number | null, blamed: boolean,
/**
 * Its mean step: compute, input, transfer, wait and idle.
 */
parts: [number, number, number, number, number], };

/**
 * Each is 1 if the job does not use the axis, and null if the trace does not tell. Data, tensor and pipeline
 * multiply to the number of devices. Experts are spread over the same devices again.
 */
type LayoutSizes = {
/**
 * Sharding counts as data.
 */
data: number | null, tensor: number | null, pipeline: number | null, expert: number | null, };

type LiveHost = { name: string, connected: boolean, version: string, clock_offset_ns: number, clock_error_ns: number, workers: Array<LiveWorker>, tracers: Array<LiveTracer>, };

type LiveTracer = { name: string, health: string, reason: string, };

type LiveWorker = { name: string, rank: number | null, job: string, task: string, last_step: number | null, last_step_age_ns: number | null, step_ns: number | null, wait_ns: number | null, dropped_steps: number,
/**
 * Oldest first.
 */
recent_step_ns: Array<number>, };

type MemoryAnswer = { ops: Array<OpMemory>, ops_left_out: number,
/**
 * The highest peak first.
 */
workers: Array<WorkerMemory>, workers_left_out: number, counters: Array<HostCounter>, caveats: string[], };

/**
 * The best one that the trace has.
 */
type MemorySource = "allocations" | "device_peaks" | "process_peaks";

type NodeAnswer = { short_name: string, devices: Array<string>, shapes: Array<string>, stack: Array<string>,
/**
 * On the CPU and on the device, where it ran there.
 */
runs: Array<NodeRuns>, inputs: Array<NodeSummary>, consumers: Array<NodeSummary>, caveats: string[], name: string, op: string, self_ns: number, };

type NodeOnHost = { name: string,
/**
 * On its mean worker.
 */
self_ns: number,
/**
 * False if it lacks events or steps.
 */
is_comparable: boolean, };

type NodeRuns = { on: Processor, hosts: Array<NodeOnHost>, count: number, total_ns: number, self_ns: number, };

type NodeSummary = { name: string, op: string, self_ns: number, };

type OpChange = {
/**
 * The host where it changed most.
 */
host: Change | null, name: string, before_ns: number, after_ns: number, change_ns: number,
/**
 * A change within this is no evidence.
 */
noise_ns: number, significant: boolean, };

/**
 * In the mean step and summed over the workers, as the `scope` view has it.
 */
type OpMemory = { name: string, short_name: string, count: number, requested_bytes: number, output_bytes: number, };

type OpRow = { name: string, short_name: string, on: Processor, spread_ns: number | null, most: TimeOnHost | null, least: TimeOnHost | null, count: number, total_ns: number, self_ns: number, };

type OpsAnswer = { ops: Array<OpRow>,
/**
 * How many ops the search found, also past the limit.
 */
matched: number,
/**
 * Of all ops, also those that the search leaves out.
 */
self_ns: number, caveats: string[], };

type Overview = { diagnosis: DiagnosisAnswer,
/**
 * In the order in which to make them.
 */
fixes: Array<Fix>, job: JobIdentity,
/**
 * The layout and the MFU, in the words of `diagnose`.
 */
facts: Array<string>,
/**
 * For the diagnosis's `heaviest_ops`.
 */
short_op_names: Array<string>,
/**
 * All of them, whatever the filter.
 */
hosts: Array<HostState>, workers: Array<JobWorker>,
/**
 * For each of `workers`: its own time less its peers', in the mean step.
 */
excess_ns: Array<number | null>,
/**
 * The id of the first worker that is blamed.
 */
culprit: number | null,
/**
 * The id of a typical worker that is not.
 */
peer: number | null,
/**
 * A step worth looking at.
 */
focus: Place | null,
/**
 * The start of the capture, as Unix time. All other instants count from it.
 */
origin_ns: number, end_ns: number, heat: Heat, caveats: string[], };

/**
 * A value for each part. Those of one step add up to its duration.
 */
type Parts<T = number> = { compute_ns: T, input_ns: T, transfer_ns: T, wait_ns: T, idle_ns: T, };

/**
 * One step of one worker.
 */
type Place = { worker: number, step: number, start_ns: number, end_ns: number,
/**
 * The start and the end of the longest stretch in which the finding's time is lost.
 */
mark: [number, number] | null, };

type Processor = "cpu" | "device";

type RankChange = { rank: number,
/**
 * Where it runs in the later profile.
 */
host: string, parts: Array<Change>,
/**
 * The host in the earlier profile, if that is another.
 */
before_host: string | null, name: string, before_ns: number, after_ns: number, change_ns: number,
/**
 * A change within this is no evidence.
 */
noise_ns: number, significant: boolean, };

/**
 * The body of an HTTP error.
 */
type Refusal = { error: string, };

type ReportAnswers = { title: string, overview: Overview, ops: TopByAnswer, collectives: CollectivesAnswer,
/**
 * Null if no step was traced.
 */
step: ReportStep | null, };

/**
 * One step of the worker that shows the first fix, and of a typical one.
 */
type ReportStep = { place: Place, timeline: TimelineAnswer, };

type SearchAnswer = {
/**
 * Over the whole capture.
 */
count: number, found: SpanMatch | null, };

type ServerInfo = { version: string,
/**
 * False under `fleetprof ui`, which has no aggregator behind it.
 */
live: boolean,
/**
 * Always empty. Every answer has the key.
 */
caveats: Array<string>, };

type Session = { session_id: string, state: SessionPhase, created_ns: number, start_ns: number, path: string,
/**
 * Empty unless it failed, or cannot write its journal.
 */
error: string, hosts: Array<SessionHost>,
/**
 * As the aggregator worded them.
 */
caveats: Array<string>, };

type SessionHost = { name: string, status: string, reason: string, events: number, };

type SessionList = {
/**
 * Oldest first.
 */
sessions: Array<Session>, caveats: string[], };

type SessionPhase = "waiting" | "tracing" | "draining" | "merging" | "complete" | "partial" | "failed";

type SetAside = { before_steps: Array<number>, after_steps: Array<number>,
/**
 * How much longer than a typical step a long one is. Null unless both profiles have long ones.
 */
each: Change | null,
/**
 * What the long ones add to the mean step.
 */
per_step: Change, };

/**
 * The runs of one op that had the same inputs.
 */
type ShapeRow = { shapes: string, input_types: string, count: number, device_ns: number, flops: number | null,
/**
 * These two are over `device_ns`.
 */
flops_per_s: number | null, peak_share: number | null,
/**
 * The share of the kernel time that has known flops.
 */
covered: number | null,
/**
 * If each input is read once and the output is written once.
 */
flops_per_byte: number | null, };

/**
 * What the trace does not say is null.
 */
type SpanAnswer = { span: SpanLink,
/**
 * Among its worker's rows.
 */
row: number, name: string, kind: string, lane: string, step: number | null, self_ns: number,
/**
 * These two are of its op's inputs, for a kernel too.
 */
shapes: string | null, input_types: string | null, flops: number | null,
/**
 * What it moved.
 */
bytes: number | null, allocated_bytes: number | null, module: string | null, source: string | null,
/**
 * The op that launched it. Where no op did, the launch itself.
 */
launched_by: SpanLink | null,
/**
 * The device work that it started.
 */
launched: Array<SpanLink>, launched_left_out: number, collective: SpanCollective | null, };

type SpanCollective = { kind: string,
/**
 * Empty where the trace does not say.
 */
group: string, description: string,
/**
 * As the trace lists them.
 */
ranks: string, bytes: number | null, dtype: string,
/**
 * The calls that the profile has. The one that began last is first.
 */
members: Array<CollectiveMember>, members_left_out: number, };

type SpanLink = { worker: number, start_ns: number, duration_ns: number,
/**
 * It tells apart spans that have the same times.
 */
node: number | null,
/**
 * What to call the link.
 */
text: string, };

type SpanMatch = {
/**
 * From 1.
 */
number: number, cursor: string, span: SpanLink, };

type StepOp = { name: string, short_name: string, kind: StepOpKind, ns: number, peers_ns: number | null, };

type StepOpKind = "op" | "input" | "gap";

/**
 * An op's self time on the mean worker of one host.
 */
type TimeOnHost = { self_ns: number, host: string, };

type TimelineAnswer = { from_ns: number, to_ns: number,
/**
 * Spans shorter than this are summed with their neighbours.
 */
resolution_ns: number, names: Array<string>, kinds: string[], workers: Array<DrawnWorker>, caveats: string[], };

type TopByAnswer = { by: Grouping,
/**
 * The CPU if no worker has a device. The times are then its ops' self times.
 */
on: Processor,
/**
 * Most time first.
 */
ops: Array<TopRow>, ops_left_out: number,
/**
 * A roofline's two limits. The first is for the job's mix of element types.
 */
peak_flops_per_s: number | null, peak_bytes_per_s: number | null, caveats: string[], device_ns: number, flops: number | null,
/**
 * These two are over `device_ns`.
 */
flops_per_s: number | null, peak_share: number | null,
/**
 * The share of the kernel time that has known flops.
 */
covered: number | null,
/**
 * If each input is read once and the output is written once.
 */
flops_per_byte: number | null, };

type TopRow = { name: string,
/**
 * For a kernel with a long name, its function and what tells it from the others.
 */
short_name: string,
/**
 * The runs of ops that have work in it.
 */
count: number,
/**
 * The op's costliest inputs. Empty for a module or a category, and if the trace has no shapes.
 */
by_shape: Array<ShapeRow>, shapes_left_out: number, device_ns: number, flops: number | null,
/**
 * These two are over `device_ns`.
 */
flops_per_s: number | null, peak_share: number | null,
/**
 * The share of the kernel time that has known flops.
 */
covered: number | null,
/**
 * If each input is read once and the output is written once.
 */
flops_per_byte: number | null, };

/**
 * Of the mean device. What is not known is null.
 */
type Utilization = { flops_per_s: number | null,
/**
 * For the job's mix of element types.
 */
peak_flops_per_s: number | null, mfu: number | null,
/**
 * The share of the kernel time that has known flops.
 */
covered: number | null,
/**
 * So much has no known flops that the true figures may be well above these.
 */
is_lower_bound: boolean, };

type Verdict = "hang" | "straggler" | "network" | "imbalance" | "bottleneck" | "healthy" | "unknown";

/**
 * Of one host's workers, or of one rank.
 */
type WorkChange = { parts: Array<Change>,
/**
 * The host in the earlier profile, if that is another.
 */
before_host: string | null, name: string, before_ns: number, after_ns: number, change_ns: number,
/**
 * A change within this is no evidence.
 */
noise_ns: number, significant: boolean, };

type WorkerAnswer = { worker: JobWorker,
/**
 * Those around the chosen one.
 */
steps: Array<WorkerStep>,
/**
 * The chosen step.
 */
step: number,
/**
 * Those with a notable excess over the peers first, and then the longest. Only the device's, if `cpu_ops` has the CPU's.
 */
ops: Array<StepOp>,
/**
 * Those of a CPU that feeds a device. They run beside `ops`, and delay the step only while the device is idle.
 */
cpu_ops: Array<StepOp>, ops_left_out: number, peer_parts: [number, number, number, number, number] | null, caveats: string[], };

/**
 * For a whole process, under the id of its first device.
 */
type WorkerMemory = { id: number, label: string, source: MemorySource,
/**
 * Each is a time and the bytes in use.
 */
points: Array<[number, number]>, peak_bytes: number,
/**
 * The start and the end of the span or the step that first reached the peak.
 */
peak_between_ns: [number, number], peak_op: string | null,
/**
 * The size of its device's memory.
 */
capacity_bytes: number | null, };

type WorkerStep = { step: number, start_ns: number, duration_ns: number, parts: [number, number, number, number, number], };
