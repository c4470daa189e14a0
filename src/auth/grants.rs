//! What is stored of a tenant's access: its access keys, and the generations of its derived keys.
//!
//! It lies in the server's space, under the tenant's name. So nothing that replaces, renames or empties a tenant's
//! data can bring back a key, and a change shares its commit with its event.
//!
//! Each change has the next *revision* of the whole server, and the entry is stored under that number too. One scan
//! then tells a server all that has changed since it last looked, and salvage makes either copy from the other. An
//! entry is never deleted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use telha_contracts::token::Tenant;
use telha_contracts::{Audience, Reason};

use crate::error::Result;
use crate::graph::codec::{Key, damaged, pack, unpack};
use crate::graph::mend::{Loss, Mending, last_number};
use crate::graph::tag;
use crate::store::{Scan, Snapshot, Transaction};

/// The hash of an access key. Its secret is 256 random bits, so it needs no salt and no slow function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "serde_bytes")] [u8; 32]);

impl Digest {
    pub fn of(secret: &[u8]) -> Self {
        Self(Sha256::digest(secret).into())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredKey {
    pub digest: Digest,
    #[serde(with = "as_text")]
    pub audience: Audience,
    pub created_micros: i64,
    pub expires_micros: Option<i64>,
    pub created_by: String,
    pub created_with: String,
    /// The tenant's own `admin` key made it, so it goes when that is replaced.
    pub is_from_tenant_key: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grants {
    #[serde(with = "as_ids")]
    pub tenant: Tenant,
    /// Zero if it has never been stored.
    pub revision: u64,
    /// By audience.
    generations: BTreeMap<String, u32>,
    /// By name.
    pub keys: BTreeMap<String, StoredKey>,
}

fn name_key(tenant: &Tenant) -> Key {
    Key::new(tag::GRANTS).bytes(tenant.to_string().as_bytes())
}

fn revision_key(revision: u64) -> Key {
    Key::new(tag::GRANTS_BY_REVISION).u64(revision)
}

fn read_all(server: &dyn Snapshot, scan: Scan) -> Result<Vec<Grants>> {
    server.scan(scan).map(|entry| unpack(&entry?.1)).collect()
}

fn read_by_revision(server: &dyn Snapshot, after: u64) -> Result<Vec<Grants>> {
    read_all(server, Scan::prefix([tag::GRANTS_BY_REVISION]).after(&revision_key(after)))
}

/// The same, from the other copy, all of which is read.
fn read_by_name(server: &dyn Snapshot, after: u64) -> Result<Vec<Grants>> {
    let mut all = read_all(server, Scan::prefix([tag::GRANTS]))?;
    all.retain(|grants| grants.revision > after);
    all.sort_unstable_by_key(|grants| grants.revision);
    Ok(all)
}

impl Grants {
    pub fn read(server: &dyn Snapshot, tenant: &Tenant) -> Result<Self> {
        let (generations, keys) = Default::default();
        let none = Self { tenant: tenant.clone(), revision: 0, generations, keys };
        server.get(&name_key(tenant))?.map_or(Ok(none), |stored| unpack(&stored))
    }

    /// Those of every tenant that has had a change after `revision`, oldest first.
    pub fn changed_after(server: &dyn Snapshot, revision: u64) -> Result<Vec<Self>> {
        match read_by_revision(server, revision) {
            Err(error) if error.reason() == Reason::DataDamaged => read_by_name(server, revision),
            outcome => outcome,
        }
    }

    /// Stores it as the next revision.
    pub fn write(&mut self, server: &mut Transaction<'_>) -> Result<()> {
        let next = last_number(server, tag::GRANTS_BY_REVISION)? + 1;
        server.delete(&revision_key(self.revision));
        self.revision = next;
        self.put(server)
    }

    fn put(&self, server: &mut Transaction<'_>) -> Result<()> {
        let stored = pack(self)?;
        server.put(&name_key(&self.tenant), &stored);
        server.put(&revision_key(self.revision), &stored);
        Ok(())
    }

    pub fn generation(&self, audience: Audience) -> u32 {
        self.generations.get(audience.as_str()).copied().unwrap_or(0)
    }

    /// A generation only ever rises. Says whether it did.
    pub fn raise_generation(&mut self, audience: Audience, generation: u32) -> bool {
        let rises = generation > self.generation(audience);
        self.generations.extend(rises.then(|| (audience.to_string(), generation)));
        rises
    }
}

/// Their part of `telha verify`: the two copies agree.
pub fn audit(server: &dyn Snapshot) -> Result<()> {
    match read_by_name(server, 0)? == read_by_revision(server, 0)? {
        true => Ok(()),
        false => Err(damaged("the two lists of access keys and generations differ")),
    }
}

/// Their part of `telha salvage`: makes each copy whole from the other.
pub fn mend(mending: &Mending<'_>) -> Result<()> {
    const TAGS: [u8; 2] = [tag::GRANTS, tag::GRANTS_BY_REVISION];
    let gaps = TAGS.map(|tag| mending.has_gap([tag]));
    if gaps == [false; 2] {
        return Ok(());
    }
    if gaps == [true; 2] {
        let detail = "access keys may be lost, and a tenant's key that was replaced may sign again: check \
                      `telha access list` and `telha access generations`";
        mending.lose(Loss::new("access", detail))?;
    }
    mending.edit(|server| {
        let mut copies = Vec::new();
        for entry in
            TAGS.into_iter().flat_map(|tag| server.base().scan(Scan::prefix([tag]))).collect::<Vec<_>>()
        {
            let (key, stored) = entry?;
            server.delete(&key);
            copies.push(unpack::<Grants>(&stored)?);
        }
        copies.sort_unstable_by_key(|grants| grants.revision);
        let mut latest = BTreeMap::new();
        for grants in copies {
            latest.insert(grants.tenant.clone(), grants);
        }
        for mut grants in latest.into_values() {
            // A commit that is lost may have revoked any of them.
            if mending.may_lack_commits() {
                grants.keys.clear();
            }
            grants.put(server)?;
        }
        Ok(())
    })
}

mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de};
    use telha_contracts::Audience;

    pub fn serialize<S: Serializer>(audience: &Audience, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(audience.as_str())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Audience, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

mod as_ids {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
    use telha_contracts::token::Tenant;

    pub fn serialize<S: Serializer>(tenant: &Tenant, serializer: S) -> Result<S::Ok, S::Error> {
        (tenant.tenant_id(), tenant.organization_id()).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Tenant, D::Error> {
        let (tenant_id, organization_id) = <(String, String)>::deserialize(deserializer)?;
        Tenant::new(&tenant_id, &organization_id).map_err(de::Error::custom)
    }
}
