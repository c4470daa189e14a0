//! Setting and reading policies.

use telha_contracts::v1::{self, *};
use telha_contracts::{Audience, Reason};

use super::Engine;
use super::migrations::check_not_migrating;
use super::paging::Page;
use super::tenants::EMPTY_SPACE;
use crate::auth::TenantScope;
use crate::error::{Error, Result, quoted};
use crate::schema::Policy;
use crate::store::Snapshot;

impl Engine {
    pub async fn set_policy(
        &self,
        scope: &TenantScope,
        request: SetPolicyRequest,
    ) -> Result<SetPolicyResponse> {
        scope.require(&[Audience::Admin])?;
        let check = move |_: &_| Policy::new(request.label, &request.json_schema, request.max_bytes);
        let new = self.pool.run(self.readable_space(scope).await?, check).await?;
        let space = self.writable_space(scope).await?;
        let set = self.store.write(space, move |transaction| -> Result<Policy> {
            check_not_migrating(transaction, space, &new.label)?;
            let version = match Policy::find(transaction, &new.label)? {
                Some(old) if old.says_the_same(&new) => return Ok(old),
                old => old.map_or(1, |old| old.version.saturating_add(1)),
            };
            let policy = Policy { version, ..new.clone() };
            policy.save(transaction).map(|()| policy)
        });
        let (policy, policies) = (set.await?, self.policies.clone());
        self.callers.remember(scope.tenant(), &self.account(space).await?);
        // Otherwise the first write would compile it on the store's writer.
        let policy = self.pool.run(space, move |_| policies.validator(&policy).map(|_| policy)).await?;
        Ok(SetPolicyResponse { policy: Some(message(policy)) })
    }

    pub async fn get_policy(
        &self,
        scope: &TenantScope,
        request: GetPolicyRequest,
    ) -> Result<GetPolicyResponse> {
        scope.require(&[Audience::App, Audience::Admin])?;
        let space = self.readable_space(scope).await?;
        let policy =
            self.read_small(space, move |snapshot| stored(snapshot, &request.label, Reason::NotFound));
        Ok(GetPolicyResponse { policy: Some(message(policy.await?)) })
    }

    pub async fn list_policies(
        &self,
        scope: &TenantScope,
        request: ListPoliciesRequest,
    ) -> Result<ListPoliciesResponse> {
        scope.require(&[Audience::App, Audience::Admin])?;
        let mut page = Page::new(request.limit)?;
        self.read_large(self.readable_space(scope).await?, move |snapshot, _| {
            for policy in Policy::list(snapshot, request.cursor.as_deref().unwrap_or_default()) {
                let policy = policy?;
                let label = policy.label.clone();
                if !page.offer(Some(message(policy)), || label) {
                    break;
                }
            }
            Ok(ListPoliciesResponse { policies: page.items, next_cursor: page.next_cursor })
        })
        .await
    }

    pub async fn delete_policy(
        &self,
        scope: &TenantScope,
        request: DeletePolicyRequest,
    ) -> Result<DeletePolicyResponse> {
        scope.require(&[Audience::Admin])?;
        let space = self.readable_space(scope).await?;
        if space == EMPTY_SPACE {
            return Err(no_policy(&request.label, Reason::NotFound));
        }
        let delete = self.store.write(space, move |transaction| {
            let policy = stored(transaction, &request.label, Reason::NotFound)?;
            check_not_migrating(transaction, space, &policy.label)?;
            policy.remove(transaction)
        });
        delete.await.map(|()| DeletePolicyResponse {})
    }
}

pub(super) fn stored(snapshot: &dyn Snapshot, label: &str, reason_if_none: Reason) -> Result<Policy> {
    Policy::find(snapshot, label)?.ok_or_else(|| no_policy(label, reason_if_none))
}

pub(super) fn no_policy(label: &str, reason: Reason) -> Error {
    Error::new(reason, format!("the label {} has no policy", quoted(label)))
        .guidance("Set one first. The schema {} allows anything.")
}

fn message(Policy { label, version, schema_json, max_bytes, .. }: Policy) -> v1::Policy {
    v1::Policy { label, version, json_schema: schema_json, max_bytes }
}
