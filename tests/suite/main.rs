//! One binary for all integration tests, since linking is most of what each would cost.

mod admin;
mod answers;
mod cli;
mod cli_verify;
mod conformance;
mod crashes;
mod disk;
mod examples;
mod formats;
mod identity;
mod leases;
mod limits;
mod model;
mod monitoring;
mod programs;
mod redis;
mod redis_faults;
mod rig;
mod routing;
mod shutdown;
mod signatures;
mod simulator;
mod sqlite;
mod templates;
mod tenants;
mod worker;
