//! Setting and reading a tenant's quota.

use telha_contracts::token::Tenant;
use telha_contracts::v1::{GetQuotaRequest, GetQuotaResponse, SetQuotaRequest, SetQuotaResponse};

use crate::error::Result;
use crate::graph::{Quota, account};
use crate::tenants::{Call, Unary, events, quota_message};

impl Unary for SetQuotaRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<SetQuotaResponse> {
        let name = Tenant::new(&self.tenant_id, &self.organization_id)?;
        let quota = Quota {
            records: self.max_records,
            bytes: self.max_bytes,
            calls_per_second: self.max_calls_per_second,
        };
        let set = call.tenants.register(&name).await?.write(move |transaction| {
            account::change(transaction, |state| {
                state.account.quota = quota;
                Ok(state.account.clone())
            })
        });
        let account = set.await?;
        call.tenants.recent.remember(&name, &account);
        call.tenants.events.record(events::detailed("quota_set", Some(&name), &call.actor()?, "")).await?;
        let (quota, usage) = call.tenants.default_quota.describe(&account);
        Ok(SetQuotaResponse { quota, usage })
    }
}

impl Unary for GetQuotaRequest {
    type Feature = ();

    async fn serve(self, _: &(), call: Call<'_>) -> Result<GetQuotaResponse> {
        let name = Tenant::new(&self.tenant_id, &self.organization_id)?;
        let account = call.tenants.named(&name).await?.account().await?;
        let (quota, usage) = call.tenants.default_quota.describe(&account);
        Ok(GetQuotaResponse { quota, usage, own: Some(quota_message(account.quota)) })
    }
}
