//! Engines that die, sleep or lose their login, and transfers that fail.

use crate::{
    cluster_admission::{TENANT, wait_for_text},
    cluster_lab::{Lab, OwnCluster, engine_image},
    cluster_runs::{gated_pod, open_gate},
    support::{Background, Project, instances, wait_until},
};
use benchloom_api::{Context, ContextParts, Infrastructure};
use benchloom_site::{Command, Program, Site, SiteConfig, Sites};
use nix::sys::signal::Signal;
use serde_json::json;
use std::{fs, time::Duration};

/// Holds all eight GPUs until the file `go` exists.
const WHOLE_NODE: &str = r#"
presets: [defaults, sim, sim-small]
config: { serve.tensor_parallel: 8, site.lease_duration: 5s }
steps:
  server:
    uses: model.deploy
    scope: job
    with: { model: "{{ model }}", serve: "{{ serve }}" }
  work:
    uses: exec
    needs: [server]
    with: { site: { kind: local }, run: "echo yes > started; until [ -e go ]; do sleep 0.1; done" }
"#;

fn wait_for_start(project: &Project) {
    wait_until("the run gets to its work", || !project.read_so_far("started").is_empty());
}

fn kill(run: Background) {
    run.signal(Signal::SIGKILL);
    run.wait();
}

#[test]
#[ignore = "needs kube-lab"]
fn a_dead_runs_gpus_wait_for_its_resume_and_then_go_by_themselves() {
    let cluster = OwnCluster::with_node();
    cluster.lab(&["gpus", "8"]);
    let lab = cluster.namespace();
    let [dead, exclusive] = [(); 2].map(|()| Project::with_pipeline(WHOLE_NODE));
    let run = lab.start_run(&dead, &["p"]);
    wait_for_start(&dead);
    kill(run);

    let settings = ["p", "--set", "site.exclusive=true", "--set", "site.orphan_timeout=15s"];
    let mut waiting = lab.start_run(&exclusive, &settings);
    wait_for_text(&mut waiting, "has gone silent, and its pods hold 8 nvidia.com/gpu");
    lab.engine(&exclusive, &["doctor", "kubernetes"]).says("`engine clean` in its project");
    dead.write("go", "");
    lab.engine(&dead, &["resume"]).exits(0);
    dead.engine(&["logs"]).says("adopted Deployment");

    wait_for_start(&exclusive);
    let pod = || lab.get("pods").first().map(|pod| pod["metadata"]["uid"].clone());
    let first = pod();
    std::thread::sleep(Duration::from_secs(20));
    assert_eq!(pod(), first, "a live engine's server outlasts the timeout");
    kill(waiting);
    wait_until("the cluster deletes the server", || lab.get("pods,deployments,jobs").is_empty());
    exclusive.write("go", "");
    lab.engine(&exclusive, &["resume"]).exits(0);
    lab.assert_clean();
}

#[test]
#[ignore = "needs kube-lab"]
fn a_run_that_slept_past_its_lock_waits_for_it_again() {
    let cluster = OwnCluster::api_only();
    let (here, there) = (cluster.namespace(), cluster.namespace());
    let next = "  next: { uses: exec, needs: [note, work], with: { site: { kind: local }, run: echo yes > next } }";
    let sleeper = Project::with_pipeline(&format!("{TENANT}{next}"));
    let other = Project::with_pipeline(TENANT);
    let alone = ["p", "--set", "site.exclusive=true", "--set", "site.lease_duration=5s"];
    let mut sleeping = here.start_run(&sleeper, &alone);
    wait_for_start(&sleeper);
    sleeping.signal(Signal::SIGSTOP);
    let running = there.start_run(&other, &alone);
    wait_for_start(&other);
    sleeper.write("go", "");
    sleeping.signal(Signal::SIGCONT);
    wait_for_text(&mut sleeping, "lapsed, so the run waits");
    wait_until("the next step waits", || sleeper.engine(&["logs"]).stdout.contains("holds it"));
    assert_eq!(sleeper.read_so_far("next"), "");
    other.write("go", "");
    running.wait().exits(0);
    sleeping.wait().exits(0);
    assert_eq!(sleeper.read("next"), "yes\n");
    here.assert_clean();
}

#[test]
#[ignore = "needs kube-lab"]
fn a_point_that_was_measured_while_the_lock_had_lapsed_is_measured_again() {
    let cluster = OwnCluster::api_only();
    let (lab, sim) = (cluster.namespace(), crate::support::Sim::start(&[]));
    let note = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "note" } });
    let site = json!({ "kind": "kubernetes", "lease_duration": "4s" });
    let workload = json!({ "rate": "closed:1", "duration": "8s", "output_tokens": 4 });
    let steps = json!({
        "note": { "uses": "kube.apply", "with": { "site": site, "manifests": [note] } },
        "bench": {
            "uses": "bench.native",
            "needs": ["note"],
            "with": { "target": { "url": sim.url }, "workload": workload },
        },
    });
    let project = Project::with_pipeline(&json!({ "steps": steps }).to_string());
    let run = Background::start(&mut lab.command(&project, &["run", "p", "--json"]));
    wait_until("the load starts", || project.processes().iter().any(|it| it.contains("generate")));
    std::thread::sleep(Duration::from_secs(1));
    run.signal(Signal::SIGSTOP);
    std::thread::sleep(Duration::from_secs(5));
    let woken_at = jiff::Timestamp::now();
    run.signal(Signal::SIGCONT);
    let run = run.wait().exits(0).json();
    let points = instances(&run, "bench")[0]["outputs"]["result"]["points"].as_array().unwrap();
    let started_at: jiff::Timestamp = points[0]["started_at"].as_str().unwrap().parse().unwrap();
    assert!(points.len() == 1 && started_at > woken_at, "{points:?}");
}

#[test]
#[ignore = "needs kube-lab"]
fn a_new_login_reaches_a_running_engine() {
    let (lab, project) = (Lab::new(), Project::with_pipeline(TENANT));
    let log_in = || {
        lab.grant_least_rights();
        project.write("kubeconfig", lab.kubeconfig_of("benchloom").to_string());
    };
    log_in();
    let settings = ["p", "--set", "site.kubeconfig=kubeconfig", "--set", "site.lease_duration=8s"];
    let mut run = lab.start_run(&project, &settings);
    wait_for_start(&project);
    // A token is bound to its account's uid.
    lab.kubectl(&["delete", "serviceaccount", "benchloom"]);
    wait_for_text(&mut run, "has expired; log in again");
    let renewed = || lab.get("leases")[0]["spec"]["renewTime"].clone();
    let before = renewed();
    log_in();
    wait_until("the lock is renewed", || renewed() != before);
    project.write("go", "");
    run.wait().exits(0);
    lab.assert_clean();
}

#[test]
#[ignore = "needs kube-lab"]
fn results_that_cannot_be_fetched_stay_in_their_pod_for_the_resume() {
    let lab = Lab::new();
    let project = Project::with_pipeline(
        r#"
steps:
  work:
    uses: exec
    with: { run: 'hostname > "$ENGINE_STEP_DIR/out"; echo waiting; until [ -e /tmp/go ]; do sleep 0.2; done' }
"#,
    );
    let run = lab.start_run(&project, &["p"]);
    let pod = gated_pod(&lab);
    let out = project.run_dir().join("steps/work/artifacts/out");
    fs::create_dir_all(out.join("in-the-way")).unwrap();
    open_gate(&lab, &pod);
    run.wait().exits(1).says("keeps its results until `engine resume`");
    lab.engine(&project, &["resume"]).exits(0);
    assert_eq!(format!("pod/{}", fs::read_to_string(out).unwrap().trim()), pod);
    lab.assert_clean();
}

#[test]
#[ignore = "needs kube-lab"]
fn a_broken_webhook_is_named_and_is_no_outage() {
    let (lab, project) = (Lab::new(), Project::with_pipeline(TENANT));
    let name = format!("{}.example.com", lab.namespace);
    let webhook = json!({
        "name": name, "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": { "service": { "name": "gone", "namespace": lab.namespace } },
        "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": lab.namespace } },
        "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"] }],
    });
    let kind = "ValidatingWebhookConfiguration";
    let config = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind,
        "metadata": { "name": name }, "webhooks": [webhook],
    });
    lab.apply(&config.to_string());
    wait_until("the webhook is in force", || {
        lab.try_kubectl(&["create", "configmap", "probe", "--dry-run=server"]).code != Some(0)
    });
    let run = lab.run(&project, &["p"]);
    lab.kubectl(&["delete", kind, &name]);
    run.exits(1).says("an admission webhook of the cluster is down");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kube-lab"]
async fn the_seam_holds_a_service_and_sends_a_large_file_once() {
    benchloom_app::supply_backends();
    let (lab, folder) = (Lab::new(), tempfile::tempdir().unwrap());
    let cx = Context::new(ContextParts::standalone(folder.path()));
    let config =
        json!({ "kind": "kubernetes", "kubeconfig": lab.kubeconfig(), "image": engine_image() });
    let config: SiteConfig = serde_json::from_value(config).unwrap();
    let site = Site::open(Some(&config), &cx).await.unwrap();

    let allocation = site.allocate(&benchloom_site::Resources::port(), &cx).await.unwrap();
    let port = allocation.port.to_string();
    let server = Command::new("server", Program::Engine, folder.path());
    let server = server.args(["sim", "--host", allocation.bind_address, "--port", &port]);
    let service = site.start(&server, allocation, &cx).await.unwrap();

    let dir = folder.path().join("work");
    fs::create_dir_all(&dir).unwrap();
    fs::write(dir.join("data"), vec![b'x'; 5 << 20]).unwrap();
    let script =
        format!("wc -c < data; until wget -qO- {}/v1/models; do sleep 1; done", service.url());
    let mut sent_at = Vec::new();
    for name in ["first", "second"] {
        let mut command =
            Command::new(name, Program::Named("sh".into()), &dir).args(["-ec", &script]);
        command.reused_files.push("data".into());
        assert!(site.run(&command, &cx).await.unwrap().succeeded());
        let pods = lab.kubectl(&["get", "pods", "-l", "benchloom/step=run", "-o", "name"]);
        let stamp = ["exec", pods.trim(), "--", "stat", "-c", "%y", "/benchloom/work.received"];
        sent_at.push(lab.kubectl(&stamp));
    }
    assert_eq!(sent_at[0], sent_at[1]);
    let log = fs::read_to_string(cx.log().path()).unwrap();
    assert!(log.matches("5242880").count() == 2 && !log.contains("sent with the command"), "{log}");

    lab.kubectl(&["delete", "pod", &service.pods()[0], "--wait=false"]);
    assert!(service.ended().await.to_string().contains("was deleted"));
    service.end(&cx).await.unwrap();
    assert!(lab.get("deployments,services").is_empty());
    Sites::default().sweep(cx.run()).await.unwrap();
    lab.assert_clean();
}
