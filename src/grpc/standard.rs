//! gRPC's standard services, health and reflection. Both are open to anyone who can connect.

use std::convert::Infallible;
use std::time::Duration;

use telha_contracts::{export, v1};
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use tonic_reflection::pb::{v1 as reflection_v1, v1alpha as reflection_v1alpha};
use tonic_reflection::server::Builder;

use super::routes::{Routes, Shape};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::limits::SMALL_REQUEST_BYTES;

pub fn add_health(routes: Routes, reporter: &HealthReporter) -> Routes {
    let server = HealthServer::new(HealthService::from_health_reporter(reporter.clone()))
        .max_decoding_message_size(SMALL_REQUEST_BYTES);
    routes.public("/grpc.health.v1.Health/Check", Shape::Unary, server.clone()).public(
        "/grpc.health.v1.Health/Watch",
        Shape::Stream,
        server,
    )
}

/// The server as a whole, named `""`, and each service are healthy while the store is.
pub async fn report_health(reporter: &HealthReporter, engine: &Engine) -> bool {
    let is_healthy = engine.tenants.store.health().is_ok();
    let status = if is_healthy { ServingStatus::Serving } else { ServingStatus::NotServing };
    for name in v1::SERVICES.iter().map(|service| service.full_name).chain([""]) {
        reporter.set_service_status(name, status).await;
    }
    is_healthy
}

/// Reports changes only, since each report is a message to every watcher.
pub async fn follow_health(reporter: &HealthReporter, engine: &Engine) -> Infallible {
    let mut was_healthy = report_health(reporter, engine).await;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if engine.tenants.store.health().is_ok() != was_healthy {
            was_healthy = report_health(reporter, engine).await;
        }
    }
}

/// Older tools ask for v1alpha, and a tool sees only the services whose descriptors are given here.
pub fn add_reflection(routes: Routes) -> Result<Routes> {
    let builder = || {
        Builder::configure()
            .include_reflection_service(false)
            .register_encoded_file_descriptor_set(export::file_descriptor_set())
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(reflection_v1::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(reflection_v1alpha::FILE_DESCRIPTOR_SET)
    };
    let current =
        builder().build_v1().map_err(Error::internal)?.max_decoding_message_size(SMALL_REQUEST_BYTES);
    let alpha =
        builder().build_v1alpha().map_err(Error::internal)?.max_decoding_message_size(SMALL_REQUEST_BYTES);
    Ok(routes
        .public("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", Shape::Stream, current)
        .public("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", Shape::Stream, alpha))
}
