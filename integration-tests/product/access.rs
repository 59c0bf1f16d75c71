//! Tokens, TLS, private files, and names that try to leave the repository.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Stdio,
    sync::Arc,
};

use fleetprof_proto::{
    tensorflow::{
        NewProfileSessionRequest, ProfileOptions, ProfileRequest, ProfileSessionDataRequest,
        profile_analysis_client::ProfileAnalysisClient, profiler_service_client::ProfilerServiceClient,
    },
    v1::{
        FromAgent, Hello, StatusRequest, agents_client::AgentsClient, from_agent::Message,
        sessions_client::SessionsClient,
    },
};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tokio_rustls::rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tonic::Code;

use crate::{
    simulation::Simulation,
    support::{
        Cluster, Daemon, Ran, assert_holds, command,
        http::{get, post, request},
        text, wait_until,
    },
    traces::{Scratch, write},
};

/// An aggregator in a scratch folder, with its gRPC, HTTP and stock addresses.
struct Server {
    addresses: [String; 3],
    scratch: Scratch,
    _daemon: Daemon,
}

impl Server {
    fn start(scratch: Scratch, flags: &str) -> Self {
        let ports =
            "aggregator --listen 127.0.0.1:0 --http 127.0.0.1:0 --stock-listen 127.0.0.1:0 --repository-root root";
        let mut start = command(&ports.split(' ').chain(flags.split_whitespace()).collect::<Vec<_>>());
        let mut daemon =
            Daemon(start.current_dir(scratch.path("")).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let lines: Vec<String> =
            BufReader::new(daemon.0.stdout.take().unwrap()).lines().take(2).map(Result::unwrap).collect();
        let addresses =
            lines.iter().flat_map(|line| line.split(' ')).filter_map(|word| Some(word.split_once('=')?.1.into()));
        Self { addresses: addresses.collect::<Vec<_>>().try_into().unwrap(), scratch, _daemon: daemon }
    }

    fn command(&self, words: &str) -> std::process::Command {
        let mut command =
            command(&words.split_whitespace().chain(["--aggregator", &self.addresses[0]]).collect::<Vec<_>>());
        command.current_dir(self.scratch.path(""));
        command
    }

    fn run(&self, words: &str) -> Ran {
        Ran::of(&mut self.command(words))
    }

    /// Returns once it has logged `awaited`.
    fn agent(&self, host: &str, flags: &str, awaited: &str) -> Daemon {
        let log = self.scratch.path(&format!("{host}.log"));
        let mut start = self.command(&format!("agent --host-name {host} --state-dir {host} --watch in {flags}"));
        let agent = Daemon(start.stderr(fs::File::create(&log).unwrap()).spawn().unwrap());
        wait_until(awaited, || fs::read_to_string(&log).unwrap().contains(awaited));
        agent
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(work)
}

#[test]
fn without_the_token_nothing_is_read_started_or_joined() {
    let scratch = Simulation::default().write();
    write(&scratch.path("token"), "\u{feff}s3cret\r\n");
    write(&scratch.path("wrong"), "s3cre");
    let server = Server::start(scratch, "--token-file token");
    let _agents = [
        server.agent("none", "", "needs a token"),
        server.agent("other", "--token-file wrong", "token is wrong"),
        server.agent("good", "--token-file token", "connected to the aggregator"),
    ];
    server.run("capture --session-id s --duration-ms 1500 --token-file token").exits(0);
    for words in ["status", "sessions", "capture --detach", "top s", "fetch s --out copy", "stop s"] {
        assert!(server.run(words).exits(1).says(&["needs a token"]).stdout.is_empty());
        assert!(
            server.run(&format!("{words} --token-file wrong")).exits(1).says(&["token is wrong"]).stdout.is_empty()
        );
    }
    let status = Ran::of(server.command("status --format json").env("FLEETPROF_TOKEN", "s3cret")).exits(0).json();
    assert_eq!(status["hosts"].as_array().unwrap().iter().map(|host| &host["name"]).collect::<Vec<_>>(), ["good"]);

    let http = &server.addresses[1];
    for path in ["/", "/api/sessions", "/api/sessions/s/overview", "/metrics", "/nothing"] {
        for header in [
            "Accept: */*",
            "Authorization: Bearer s3cre",
            "Authorization: Bearer ",
            "Authorization: Basic czNjcmV0Og==",
        ] {
            let reply = request(http, &format!("GET {path}"), &[header], "");
            assert!(reply.status == 401 && reply.head.contains("www-authenticate: basic"), "{path} {header}");
        }
    }
    assert_eq!([post(http, "/api/sessions", "{}").status, get(http, "/healthz").status], [401, 200]);
    // The second is "anyone:s3cret".
    for header in ["Authorization: Bearer s3cret", "Authorization: Basic YW55b25lOnMzY3JldA=="] {
        assert_eq!(
            request(http, "GET /api/sessions", &[header], "").json(200)["sessions"].as_array().unwrap().len(),
            1
        );
    }

    block_on(async {
        let [main, stock] = [0, 2].map(|port| format!("http://{}", server.addresses[port]));
        let profile = || ProfileRequest { duration_ms: 200, session_id: "stock".into(), ..Default::default() };
        let refused = ProfilerServiceClient::connect(main).await.unwrap().profile(profile()).await;
        assert_eq!(refused.unwrap_err().code(), Code::Unauthenticated);
        ProfilerServiceClient::connect(stock.clone()).await.unwrap().profile(profile()).await.unwrap();
        let earlier =
            ProfileSessionDataRequest { session_id: "s".into(), tool_name: "top".into(), ..Default::default() };
        let read = ProfileAnalysisClient::connect(stock.clone()).await.unwrap().get_session_tool_data(earlier).await;
        let status = SessionsClient::connect(stock).await.unwrap().get_status(StatusRequest {}).await;
        assert_eq!([read.unwrap_err().code(), status.unwrap_err().code()], [Code::PermissionDenied; 2]);
    });
    assert!(server.scratch.path("root/stock/manifest.json").exists());
}

/// Writes NAME.ca, and for each user NAME-USER.pem and .key. The user `expired` is that.
fn certify(scratch: &Scratch, name: &str, users: &[&str]) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    write(&scratch.path(&format!("{name}.ca")), authority.pem());
    for user in users {
        let (key, mut params) =
            (KeyPair::generate().unwrap(), CertificateParams::new(["127.0.0.1".to_string()]).unwrap());
        if *user == "expired" {
            params.not_after = rcgen::date_time_ymd(2020, 1, 1);
        }
        write(&scratch.path(&format!("{name}-{user}.pem")), params.signed_by(&key, &authority).unwrap().pem());
        write(&scratch.path(&format!("{name}-{user}.key")), key.serialize_pem());
    }
}

fn identity(name: &str) -> String {
    format!("--tls-cert {name}.pem --tls-key {name}.key")
}

/// What comes back for the list of sessions, which is nothing if the handshake fails.
fn https(server: &Server, identity: Option<&str>) -> String {
    let (path, mut roots) = (|name: &str| server.scratch.path(name), RootCertStore::empty());
    roots.add(CertificateDer::from_pem_file(path("ours.ca")).unwrap()).unwrap();
    #[allow(deprecated, reason = "ring is the only provider here")]
    let builder = ClientConfig::builder().with_root_certificates(roots);
    let config = match identity.map(|name| ["pem", "key"].map(|kind| path(&format!("{name}.{kind}")))) {
        Some([cert, key]) => builder
            .with_client_auth_cert(
                vec![CertificateDer::from_pem_file(cert).unwrap()],
                PrivateKeyDer::from_pem_file(key).unwrap(),
            )
            .unwrap(),
        None => builder.with_no_client_auth(),
    };
    let connection = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap();
    let (mut stream, mut reply) =
        (StreamOwned::new(connection, TcpStream::connect(&server.addresses[1]).unwrap()), String::new());
    let _ = stream.write_all(b"GET /api/sessions HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n");
    let _ = stream.read_to_string(&mut reply);
    reply
}

#[test]
fn only_a_good_certificate_gets_through_and_a_stalled_handshake_holds_nobody_up() {
    let scratch = Simulation::default().write();
    certify(&scratch, "ours", &["server", "client", "expired"]);
    certify(&scratch, "theirs", &["client"]);
    let server = Server::start(scratch, &format!("{} --tls-client-ca ours.ca", identity("ours-server")));
    let _stalled = [0, 1].map(|port| TcpStream::connect(&server.addresses[port]).unwrap());
    let good = format!("--tls-ca ours.ca {}", identity("ours-client"));
    let _agent = server.agent("a", &good, "connected to the aggregator");
    server.run(&format!("capture --session-id s --duration-ms 1500 {good}")).exits(0);
    for flags in [
        String::new(),
        "--tls-ca ours.ca".into(),
        format!("--tls-ca ours.ca {}", identity("theirs-client")),
        format!("--tls-ca ours.ca {}", identity("ours-expired")),
        format!("--tls-ca theirs.ca {}", identity("ours-client")),
        format!("{good} --tls-server-name other.test"),
    ] {
        assert!(server.run(&format!("top s {flags}")).exits(1).says(&["TLS settings"]).stdout.is_empty(), "{flags}");
    }
    assert_holds(&https(&server, Some("ours-client")), &["200 OK", r#""session_id":"s""#]);
    assert_eq!([None, Some("theirs-client"), Some("ours-expired")].map(|name| https(&server, name)), [""; 3]);
}

#[test]
fn the_token_alone_gives_both_sides_of_tls() {
    let scratch = Simulation::default().write();
    write(&scratch.path("token"), "0123456789abcdef".repeat(2));
    write(&scratch.path("other"), "fedcba9876543210".repeat(2));
    write(&scratch.path("ours.ca"), scratch.run(&["authority", "--token-file", "token"]).exits(0).stdout);
    let good = "--token-file token --tls-from-token";
    let server = Server::start(scratch, good);
    let _agent = server.agent("a", good, "connected to the aggregator");
    server.run(&format!("capture --session-id s --duration-ms 1500 {good}")).exits(0);
    // A client ends the handshake, and so sends no token, unless the server has the same one.
    server.run("top s --token-file other --tls-from-token").exits(1).says(&["certificate"]);
    server.run("top s --token-file token --tls-ca ours.ca").exits(0);
    assert_holds(&https(&server, None), &["401", "needs a token"]);
    // As through a forwarded port.
    server.run("top s --token-file token").exits(0);
    server.run("top s").exits(1).says(&["needs a token"]);
}

#[test]
fn bad_credentials_are_refused_at_the_start() {
    let scratch = Scratch::new();
    certify(&scratch, "ours", &["a", "b"]);
    write(&scratch.path("empty"), "\n");
    write(&scratch.path("short"), "s3cret");
    for (flags, words) in [
        ("--token-file empty", "empty must hold one word"),
        ("--token-file absent", "absent"),
        ("--tls-cert ours-a.pem", "set both"),
        ("--tls-cert ours-a.pem --tls-key ours-b.key", "do not go together"),
        ("--tls-cert empty --tls-key ours-a.key", "no certificate"),
        ("--tls-client-ca ours.ca", "needs tls_cert"),
        ("--tls-from-token", "needs a token"),
        ("--tls-from-token --token-file short", "at least 32 characters"),
    ] {
        scratch
            .run(&["aggregator", "--listen", "127.0.0.1:0"].into_iter().chain(flags.split(' ')).collect::<Vec<_>>())
            .exits(2)
            .says(&[words]);
    }
}

fn files_under(folder: &Path) -> Vec<std::path::PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| files_under(&path).into_iter().chain([path])).collect()
}

#[test]
fn sessions_and_the_hooks_socket_are_private_and_the_jobs_files_are_not() {
    let (cluster, job) = (Cluster::start(), Simulation::default().write());
    fs::create_dir(cluster.path("a.state")).unwrap();
    let _agent = cluster.agent("a", &job.path("in"));
    cluster.run(&["capture", "--session-id", "s", "--duration-ms", "1500"]).exits(0);
    job.merge().exits(0);
    let stored =
        [cluster.path("repository"), cluster.path("a.state"), job.path("out")].map(|it| files_under(&it)).concat();
    assert!(stored.iter().any(|path| path.extension() == Some("sock".as_ref())) && stored.len() > 20);
    let mode = |path: &Path| path.metadata().map_or(0, |it| it.permissions().mode() & 0o777);
    assert_eq!(stored.iter().find(|path| mode(path) & 0o077 != 0), None);

    let shared = job.path("shared");
    Ran::of(command(&["merge", text(&job.path("in")), "--out", text(&shared)]).env("FLEETPROF_UMASK", "027")).exits(0);
    assert_eq!(mode(&shared.join("manifest.json")), 0o640);
    let usual = std::process::Command::new("sh").args(["-c", "umask"]).output().unwrap().stdout;
    assert_eq!(job.run(&["run", "--", "sh", "-c", "umask"]).stdout, usual);
}

#[test]
fn exports_and_reports_are_as_private_as_sessions() {
    let scratch = Scratch::with_two_hosts();
    scratch.merge().exits(0);
    let mode = |name: &str| scratch.path(name).metadata().unwrap().permissions().mode() & 0o777;
    for (words, file) in [
        ("export out --to perfetto --out trace", "trace"),
        ("diagnose out --html page", "page"),
        ("scope out --output file:outfile=text", "text"),
        ("graph out --step 1 --output timeline:outfile=timeline", "timeline_1"),
        ("code out --select micros --output pprof:outfile=pprof", "pprof"),
    ] {
        let run = |umask: &str| {
            let mut command = command(&words.split(' ').collect::<Vec<_>>());
            Ran::of(command.current_dir(scratch.path("")).env("FLEETPROF_UMASK", umask)).exits(0);
        };
        run("027");
        assert_eq!(mode(file), 0o640, "{words}");
        // The file exists now, and is open to the group.
        run("");
        assert_eq!(mode(file), 0o600, "{words}");
    }
}

#[test]
fn no_name_from_a_peer_reaches_outside_the_repository() {
    let (cluster, job) = (Cluster::start(), Simulation::default().merged());
    let _agent = cluster.agent("a", &job.path("in"));
    fs::rename(job.path("out"), cluster.path("secret")).unwrap();
    let before = files_under(&cluster.path("secret"));
    let (secret, fresh) = (cluster.path("secret"), cluster.path("fresh"));
    for id in ["../secret", text(&secret), "..", "x/../../secret"] {
        for tool in ["top", "stop"] {
            assert!(cluster.run(&[tool, id]).stdout.is_empty(), "{tool} {id}");
        }
        assert_ne!(cluster.run(&["fetch", id, "--out", text(&job.path("copy"))]).code, 0);
        assert_eq!(get(&cluster.http, &format!("/api/sessions/{}/overview", id.replace('/', "%2F"))).status, 400);
    }
    for id in ["../fresh", text(&fresh)] {
        cluster.run(&["capture", "--session-id", id]).exits(2);
        assert_eq!(
            post(&cluster.http, "/api/sessions", &serde_json::json!({"session_id": id}).to_string()).status,
            400
        );
        block_on(async {
            let address = format!("http://{}", cluster.address);
            let hello = FromAgent {
                message: Some(Message::Hello(Hello {
                    host: id.into(),
                    agent_id: "x".into(),
                    protocol: fleetprof_proto::AGENT_PROTOCOL,
                    ..Default::default()
                })),
            };
            let joined =
                AgentsClient::connect(address.clone()).await.unwrap().attach(futures::stream::iter([hello])).await;
            assert_eq!(joined.unwrap().into_inner().message().await.unwrap_err().code(), Code::InvalidArgument);

            let opts = Some(ProfileOptions { repository_path: id.into(), ..Default::default() });
            let profile = ProfileRequest {
                duration_ms: 100,
                repository_root: id.into(),
                host_name: id.into(),
                opts,
                ..Default::default()
            };
            let mut profiler =
                ProfilerServiceClient::connect(address.clone()).await.unwrap().max_decoding_message_size(usize::MAX);
            profiler.profile(profile.clone()).await.unwrap();
            let session = NewProfileSessionRequest {
                request: Some(profile),
                repository_root: id.into(),
                session_id: id.into(),
                ..Default::default()
            };
            let reply = ProfileAnalysisClient::connect(address).await.unwrap().new_session(session).await.unwrap();
            assert_holds(&reply.into_inner().error_message, &["session id"]);
        });
    }
    assert!(!fresh.exists() && files_under(&secret) == before && files_under(&job.path("copy")).is_empty());
}
