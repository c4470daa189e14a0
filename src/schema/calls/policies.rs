//! Setting and reading policies, and what else a tenant may ask about its own rules.

use telha_contracts::Reason;
use telha_contracts::v1::{self, *};

use super::migrations::{check_not_migrating, no_policy, of_other_kind, stored};
use crate::error::{Error, Result};
use crate::paging::Page;
use crate::schema::{Policies, Policy};
use crate::tenants::{Call, Unary};

impl Unary for SetPolicyRequest {
    type Feature = Policies;

    async fn serve(self, policies: &Policies, call: Call<'_>) -> Result<SetPolicyResponse> {
        let (append_only, keeps_rules) =
            (self.append_only, self.json_schema.is_empty() && self.max_bytes.is_none());
        let check = move |_: &_| new_policy(self);
        let new = call.tenant().await?.run(check).await?;
        let tenant = call.tenant_to_write().await?;
        let space = tenant.space();
        let set = tenant.write(move |transaction| {
            check_not_migrating(transaction, space, &new.label)?;
            let mut policy = Policy { version: 1, ..new.clone() };
            match Policy::find(transaction, &new.label)? {
                Some(old) if old.kind() != new.kind() => return Err(of_other_kind(&old)),
                Some(old) => {
                    policy.version = old.version.saturating_add(1);
                    policy.is_append_only = append_only.unwrap_or(old.is_append_only);
                    if keeps_rules {
                        policy.schema_json.clone_from(&old.schema_json);
                        policy.max_bytes = old.max_bytes;
                    }
                    if old.says_the_same(&policy) {
                        return Ok(old);
                    }
                }
                None if keeps_rules && !new.is_append_only && !new.protects_target => {
                    return Err(no_policy(&new.label, Reason::NotFound));
                }
                None => {}
            }
            policy.save(transaction).map(|()| policy)
        });
        let (policy, policies) = (set.await?, policies.clone());
        call.tenants.recent.remember(call.scope()?.tenant(), &tenant.account().await?);
        // Otherwise the first write would compile it, and hold up the tenant's others.
        let policy = tenant.run(move |_| policies.validator(&policy).map(|_| policy)).await?;
        Ok(SetPolicyResponse { policy: Some(message(policy)) })
    }
}

fn new_policy(request: SetPolicyRequest) -> Result<Policy> {
    let SetPolicyRequest { label, json_schema, max_bytes, append_only, protect_target } = request;
    let has_schema = !json_schema.is_empty();
    let schema =
        if !has_schema && (append_only.is_some() || protect_target) { b"{}" } else { &json_schema[..] };
    let policy = Policy::new(label, schema, max_bytes)?;
    let is_append_only = append_only == Some(true);
    if protect_target && (policy.schema_json != b"{}" || max_bytes.is_some() || is_append_only) {
        return Err(Error::input(
            "a relationship type's policy can only protect its target, and has no other rule",
        ));
    }
    Ok(Policy { is_append_only, protects_target: protect_target, ..policy })
}

impl Unary for GetPolicyRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<GetPolicyResponse> {
        let tenant = call.tenant().await?;
        let policy =
            tenant.read_small(move |snapshot| stored(snapshot, &self.label, Reason::NotFound)).await?;
        Ok(GetPolicyResponse { policy: Some(message(policy)) })
    }
}

impl Unary for ListPoliciesRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<ListPoliciesResponse> {
        let tenant = call.tenant().await?;
        let (mut page, after): (_, Option<String>) =
            Page::begin::<Self>(tenant.space(), self.limit, self.cursor.as_deref())?;
        let list = tenant.read_large(move |snapshot, _| {
            for policy in Policy::list(snapshot, &after.unwrap_or_default()) {
                let policy = policy?;
                let label = policy.label.clone();
                if !page.offer(Some(message(policy)), label)? {
                    break;
                }
            }
            Ok(ListPoliciesResponse { policies: page.items, next_cursor: page.next_cursor })
        });
        list.await
    }
}

impl Unary for DeletePolicyRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<DeletePolicyResponse> {
        let tenant = call.tenant().await?;
        if tenant.is_new() {
            return Err(no_policy(&self.label, Reason::NotFound));
        }
        let space = tenant.space();
        let delete = tenant.write(move |transaction| {
            let policy = stored(transaction, &self.label, Reason::NotFound)?;
            check_not_migrating(transaction, space, &policy.label)?;
            policy.remove(transaction)
        });
        delete.await.map(|()| DeletePolicyResponse {})
    }
}

impl Unary for GetSchemaCapabilitiesRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<GetSchemaCapabilitiesResponse> {
        let (quota, usage) = call.tenants.default_quota.describe(&call.tenant().await?.account().await?);
        let audience = call.caller()?.audience();
        let allowed = SCHEMA_SERVICE.methods.iter().filter(|method| method.audiences.contains(&audience));
        Ok(GetSchemaCapabilitiesResponse {
            methods: allowed.map(|method| method.name.into()).collect(),
            usage,
            quota,
        })
    }
}

fn message(policy: Policy) -> v1::Policy {
    let Policy { label, version, schema_json, max_bytes, is_append_only, protects_target, .. } = policy;
    v1::Policy {
        label,
        version,
        json_schema: schema_json,
        max_bytes,
        append_only: is_append_only,
        protect_target: protects_target,
    }
}
