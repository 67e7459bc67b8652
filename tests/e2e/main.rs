//! Tests against real servers, tools and clusters. `.ci/run` installs them and runs these with `--ignored`.

#[path = "../support/mock.rs"]
mod mock;
#[path = "../support/mod.rs"]
mod support;

mod agents;
mod autoscaling;
mod browser;
mod cluster_admission;
mod cluster_faults;
mod cluster_lab;
mod cluster_objects;
mod cluster_runs;
mod cluster_soak;
mod cluster_submit;
mod controllers;
mod host_faults;
mod import_benchflow;
mod import_forge;
mod limits;
mod mlflow;
mod mlflow_lab;
mod native;
mod platforms;
mod preflight;
mod profile;
mod prometheus;
mod report_page;
mod s3;
mod searches;
mod serving;
mod studies;
mod tool_faults;
mod tools;
mod topologies;
mod tutorial;
mod ui;
