//! Streaming a backup.
//!
//! A snapshot must not wait for the network. So each space is copied, at the store's pace, into a file with
//! no name, and sent from there at the client's.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use telha_contracts::Reason;
use telha_contracts::token::Tenant;
use telha_contracts::v1::{BackupRequest, BackupResponse, TenantProblem};
use tokio::sync::watch;

use super::upgrade::FORMAT_VERSION;
use crate::auth::grants::Grants;
use crate::backup::{Header, Section, Writer};
use crate::error::{Error, Result};
use crate::runtime::Outlet;
use crate::store::{Snapshot, Space, StoreError};
use crate::tenants::owner::UpgradeProgress;
use crate::tenants::registry::{self, chosen_tenant, ids_of};
use crate::tenants::{Call, Replies, ServerStream, Tenants};

const LEFT_OUT_NAMED: usize = 100;
const PIECE_BYTES: u64 = 1 << 20;
/// Copies have a lane of the pool to themselves, so that they take no turn from a tenant or from status.
const LANE: Space = Space(u32::MAX - 1);

impl ServerStream for BackupRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<Replies<BackupResponse>> {
        let (actor, only) = (call.actor()?, chosen_tenant(&self.tenant_id, &self.organization_id)?);
        let wanted = only.clone();
        let list = move |server: &dyn Snapshot, _: &_| match wanted {
            None => {
                let listed = registry::list(server, Space::SERVER).collect::<Result<_, _>>()?;
                Ok((Grants::changed_after(server, 0), listed))
            }
            Some(tenant) => match registry::space_of(server, &tenant)? {
                Some(space) => Ok((Ok(vec![Grants::read(server, &tenant)?]), vec![(space, tenant)])),
                None => Err(Error::new(Reason::NotFound, format!("there is no tenant {tenant}"))),
            },
        };
        let ((grants, listed), tenants) =
            (call.tenants.server().read_large(list).await?, call.tenants.clone());
        Ok(call.runtime().streams.produce(move |outlet| async move {
            let sent = send_backup(&tenants, &listed, grants, only.is_none(), &outlet).await;
            let (kind, detail) = match &sent {
                Ok(bytes) => ("backup_finished", format!("{bytes} bytes; tenants: {}", listed.len())),
                Err(error) => ("backup_failed", error.reason().slug().into()),
            };
            tenants.events.announce(kind, &actor, only.as_ref(), &detail).await;
            sent.map(drop)
        }))
    }
}

/// Gives the file's size. A whole backup goes on past a tenant that cannot be read, and fails at its end.
async fn send_backup(
    Tenants { runtime, store, .. }: &Tenants,
    tenants: &[(Space, Tenant)],
    grants: Result<Vec<Grants>>,
    is_whole: bool,
    outlet: &Outlet<BackupResponse>,
) -> Result<u64> {
    // Without the grants, the server's own space counts as left out.
    let (grants, grants_fault) = match grants {
        Err(error) if error.is_unreadable_tenant() => (Vec::new(), Some(error)),
        grants => (grants?, None),
    };
    let spool = Arc::new(tempfile::tempfile_in(runtime.scratch_directory()).map_err(StoreError::from)?);
    let mut writer = Writer::new(&Header {
        format_version: FORMAT_VERSION,
        upgrade_steps: UpgradeProgress::COMPLETE.steps_done,
        taken_micros: runtime.clock.now_micros(),
        grants,
    })?;
    let piece = |content, tenants_done: usize| BackupResponse {
        content,
        tenants_done: tenants_done as u64,
        tenant_count: tenants.len() as u64,
        left_out: Vec::new(),
    };

    let own = is_whole.then_some(Section { space: Space::SERVER, tenant: None });
    let sections =
        tenants.iter().map(|(space, tenant)| Section { space: *space, tenant: Some(ids_of(Some(tenant))) });
    let (mut bytes, mut faults) = (0, Vec::new());
    for (done, section) in sections.chain(own).enumerate() {
        let (growth, mut spooled) = watch::channel(0);
        let (store, file, ids) = (store.clone(), spool.clone(), section.tenant.clone());
        let known_fault = grants_fault.clone().filter(|_| ids.is_none());
        let copy = runtime.pool.run(LANE, move |interrupt| {
            let copied = writer.section(&section, &*store, interrupt, |bytes| {
                file.write_all_at(bytes, *growth.borrow()).map_err(StoreError::from)?;
                growth.send_modify(|length| *length += bytes.len() as u64);
                Ok(())
            });
            match copied.and(known_fault.map_or(Ok(()), Err)) {
                Err(error) if is_whole && error.is_unreadable_tenant() => {
                    writer.leave_out().map(|()| (writer, Some(error)))
                }
                copied => copied.map(|()| (writer, None)),
            }
        });
        let send = async {
            let mut sent = 0;
            while let Ok(length) = spooled.wait_for(|length| *length > sent).await.map(|length| *length) {
                let content = read_piece(spool.clone(), sent, (length - sent).min(PIECE_BYTES)).await?;
                sent += content.len() as u64;
                outlet.send(piece(content, done)).await?;
            }
            Ok(sent)
        };
        let (sent, fault);
        ((writer, fault), sent) = tokio::try_join!(copy, send)?;
        faults.extend(fault.map(|error| (ids.unwrap_or_default(), error)));
        bytes += sent;
    }
    let end = writer.finish()?;
    bytes += end.len() as u64;
    let problem = |((tenant_id, organization_id), error): ((String, String), Error)| TenantProblem {
        tenant_id,
        organization_id,
        reason: error.reason().slug().into(),
        is_warning: false,
        message: error.to_string(),
    };
    let left_out = faults.iter().take(LEFT_OUT_NAMED).cloned().map(problem).collect();
    outlet.send(BackupResponse { left_out, ..piece(end, tenants.len()) }).await?;
    let Some((_, first)) = faults.first() else { return Ok(bytes) };
    Err(first.clone().within(format_args!("the backup is not whole (parts left out: {})", faults.len())))
}

async fn read_piece(spool: Arc<File>, offset: u64, length: u64) -> Result<Vec<u8>> {
    let read = tokio::task::spawn_blocking(move || {
        let mut content = vec![0; length as usize];
        spool.read_exact_at(&mut content, offset).map(|()| content)
    });
    Ok(read.await.map_err(Error::internal)?.map_err(StoreError::from)?)
}
