//! `diagnose` on jobs in which no worker is at fault, and one cause costs them all.

use serde_json::{Value, json};

use crate::{
    diagnosis::assert_finds,
    simulation::Simulation,
    support::assert_holds,
    traces::{Scratch, write},
};

const LOADER: &str = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__";
const TRAINING_THREAD: i64 = 1;

/// One process that queues kernels on one GPU and runs ahead of it. Times are in microseconds.
#[derive(Default)]
struct Process {
    events: Vec<Value>,
    cpu: f64,
    device: f64,
}

impl Process {
    fn add(&mut self, category: &str, name: &str, thread: i64, start: f64, end: f64, link: usize) {
        let args = json!({"correlation": link});
        self.events.push(
            json!({"ph": "X", "cat": category, "name": name, "pid": 0, "tid": thread, "ts": 1e6 + start, "dur": end - start, "args": args}),
        );
    }

    fn span(&mut self, category: &str, name: &str, body: impl FnOnce(&mut Self)) {
        let start = self.cpu;
        self.cpu += 1.0;
        body(self);
        self.cpu += 1.0;
        self.add(category, name, TRAINING_THREAD, start, self.cpu, 0);
    }

    fn range(&mut self, name: &str, micros: f64) {
        self.span("user_annotation", name, |process| process.cpu += micros);
    }

    fn launch(&mut self, category: &str, name: &str, micros: f64) {
        let link = self.events.len() + 1;
        self.add("cuda_runtime", "cudaLaunchKernel", TRAINING_THREAD, self.cpu, self.cpu + 5.0, link);
        self.cpu += 5.0;
        let start = self.device.max(self.cpu);
        self.device = start + micros;
        self.add(category, name, 7, start, self.device, link);
    }

    /// Python, and then an op with one kernel.
    fn layer(&mut self, python_micros: f64, kernel_micros: f64) {
        self.cpu += python_micros;
        self.span("cpu_op", "aten::mm", |process| process.launch("kernel", "gemm", kernel_micros));
    }

    /// Ten layers, which take the device 100 ms.
    fn model(&mut self) {
        (0..10).for_each(|_| self.layer(100.0, 10e3));
    }

    fn read_value(&mut self) {
        self.span("cpu_op", "aten::item", |process| {
            process.span("cuda_runtime", "cudaStreamSynchronize", |it| it.cpu = it.cpu.max(it.device));
        });
    }
}

fn trained(steps: usize, step: impl Fn(&mut Process, usize)) -> Scratch {
    let mut process = Process::default();
    for number in 0..steps {
        process.span("user_annotation", &format!("ProfilerStep#{number}"), |process| step(process, number));
    }
    let scratch = Scratch::new();
    write(&scratch.path("in/trace.json"), json!({"traceEvents": process.events}).to_string());
    scratch.merge().exits(0);
    scratch
}

/// Each step does `before`, runs the model, and reads the loss.
fn diagnose_with(steps: usize, before: impl Fn(&mut Process, usize)) -> Value {
    let step = |process: &mut Process, number| {
        before(process, number);
        process.model();
        process.read_value();
    };
    trained(steps, step).ask("diagnose", &[])
}

#[track_caller]
fn assert_only(answer: &Value, cause: &str, saving_ms: f64, words: &[&str]) {
    assert_finds(answer, "bottleneck", cause, &[], saving_ms);
    assert_eq!(answer["findings"].as_array().unwrap().len(), 1, "{answer}");
    assert_holds(&answer["findings"].to_string(), words);
}

#[test]
fn input_is_a_bottleneck_from_a_tenth_of_the_step_and_only_where_the_device_does_not_hide_it() {
    assert_eq!(diagnose_with(4, |process, _| process.range(LOADER, 10e3))["verdict"], "healthy");
    assert_only(&diagnose_with(4, |process, _| process.range(LOADER, 12e3)), "input", 12.0, &["will not help"]);
    let hidden = trained(12, |process, _| {
        process.model();
        process.range(LOADER, 60e3);
        process.read_value();
    });
    assert_eq!(hidden.ask("diagnose", &[])["verdict"], "healthy");
}

#[test]
fn only_irregular_waits_for_input_get_the_advice_to_prefetch() {
    let waiting_in = |steps: &'static [usize]| {
        diagnose_with(12, |process, step| process.range(LOADER, if steps.contains(&step) { 200e3 } else { 10.0 }))
    };
    assert_only(&waiting_in(&[2, 6, 10]), "input", 50.0, &["One step in 4", "will not help"]);
    assert_only(&waiting_in(&[2, 3, 10]), "input", 50.0, &["steps 2-3, 10", "prefetch more"]);
}

#[test]
fn untraced_time_is_input_only_if_the_steps_repeat_it() {
    assert_only(&diagnose_with(4, |process, _| process.cpu += 50e3), "input", 50.0, &["most likely"]);
    let once = diagnose_with(1, |process, _| process.cpu += 50e3);
    assert_eq!([&once["verdict"], &once["parts"]["input_ns"]], [&json!("healthy"), &json!(0)], "{once}");
    let mostly_edge = diagnose_with(1, |process, _| process.cpu += 500e3);
    assert_eq!([&mostly_edge["verdict"], &mostly_edge["findings"]], [&json!("unknown"), &json!([])]);
}

#[test]
fn a_read_in_every_layer_is_named_and_a_slow_cpu_is_not_blamed_on_its_one_read() {
    let reading = trained(2, |process, _| {
        for _ in 0..10 {
            process.layer(3e3, 10e3);
            process.read_value();
        }
    });
    let words = ["10 times a step", "cudaStreamSynchronize in aten::item"];
    assert_only(&reading.ask("diagnose", &[]), "sync", 28.5, &words);

    let slow = trained(1, |process, _| {
        (0..100).for_each(|_| process.layer(1e3, 200.0));
        process.read_value();
    });
    assert_only(&slow.ask("diagnose", &[]), "launch", 80.0, &["fewer and larger kernels"]);
}

#[test]
fn a_sync_and_the_cpus_work_behind_it_are_one_saving() {
    let logging = trained(20, |process, _| {
        process.range(LOADER, 10.0);
        process.model();
        process.read_value();
        process.span("cpu_op", "aten::histc", |process| process.cpu += 30e3);
    });
    assert_only(&logging.ask("diagnose", &[]), "sync", 30.0, &["once a step"]);
}

#[test]
fn compiles_and_saves_have_their_steps_and_a_save_in_the_background_costs_nothing() {
    let answer = diagnose_with(6, |process, step| match step {
        1 | 4 => process.range("_compile.compile_inner (dynamo_timed)", 300e3),
        3 => process.range("torch.save", 240e3),
        _ => {}
    });
    assert_finds(&answer, "bottleneck", "compile", &[], 100.0);
    let [compile, save] = &answer["findings"].as_array().unwrap()[..] else { panic!("{answer}") };
    assert_eq!(
        [&compile["steps"], &save["steps"], &save["cause"]],
        [&json!([1, 4]), &json!([3]), &json!("checkpoint")]
    );

    let background = diagnose_with(4, |process, step| {
        if step == 1 {
            process.add("user_annotation", "torch.save", 2, process.cpu, process.cpu + 420e3, 0);
        }
        process.cpu += 50e3;
    });
    assert_only(&background, "input", 50.0, &[]);
}

#[test]
fn copies_that_nothing_hides_are_not_laid_to_the_network() {
    let answer = diagnose_with(3, |process, _| process.launch("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 40e3));
    assert_only(&answer, "communication", 40.0, &["memory copies", "Memcpy HtoD"]);
}

#[test]
fn exposed_transfers_are_priced_and_a_straggler_gives_the_verdict_though_it_costs_less() {
    let exposed = || Simulation { transfer: Box::new(|_, _| 60e3), ..Simulation::default() };
    assert_only(&exposed().diagnose(), "communication", 60.0, &["all_reduce"]);

    let extra = |rank, _, place: &str| if (rank, place) == (1, "forward") { 25e3 } else { 0.0 };
    let both = Simulation { extra: Box::new(extra), ..exposed() }.merged();
    let answer = both.ask("diagnose", &[]);
    assert_finds(&answer, "straggler", "compute", &[1], 25.0);
    assert_eq!(answer["findings"][1]["cause"], "communication");
    assert_holds(answer["summary"].as_str().unwrap(), &["Rank 1 on h0"]);
    let text = both.run(&["diagnose", "out"]).exits(0);
    let places = ["Verdict: straggler", "%): communication", "%): compute on rank 1", "Evidence:", "WORKER"]
        .map(|part| text.text().find(part).unwrap_or_else(|| panic!("no {part} in {}", text.text())));
    assert!(places.is_sorted(), "{}", text.text());
}
