//! The peer: a scratch PostgreSQL that keeps everything in memory and flushes its log at each commit.

use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::pin::pin;
use std::process::{Command, Stdio};
use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::SinkExt;
use futures_util::future::try_join_all;
use tempfile::TempDir;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, NoTls, Row, Statement};
use uuid::Uuid;

use crate::data::FOREVER;
use crate::{CALLERS, Result, cores};

const SETTINGS: &str = include_str!("peer.conf");
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/postgres");

pub struct Peer {
    directory: TempDir,
    url: String,
    /// Kept for the whole run, since a new process is slow until it has mapped the buffers.
    connections: Vec<Arc<Client>>,
}

impl Peer {
    pub async fn start(scratch: &Path) -> Result<Self> {
        let directory = TempDir::with_prefix_in("postgres-", scratch)?;
        let mut peer = Self { directory, url: String::new(), connections: Vec::new() };
        let settings = SETTINGS.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let settings = settings.map(|line| line.replace(' ', "").replace("CORES", &cores().to_string()));
        let mut command = Command::new(SCRIPT);
        command.arg("start").arg(peer.directory.path()).args(settings.map(|line| format!("--{line}")));
        let output = command.stderr(Stdio::inherit()).output()?;
        if !output.status.success() {
            return Err("PostgreSQL did not start".into());
        }
        peer.url = String::from_utf8(output.stdout)?.trim().to_owned();
        for _ in 0..CALLERS {
            let (client, connection) = tokio_postgres::connect(&peer.url, NoTls).await?;
            tokio::spawn(connection);
            peer.connections.push(client.into());
        }
        Ok(peer)
    }

    pub fn pid(&self) -> Result<u32> {
        let text = fs::read_to_string(self.directory.path().join("data/postmaster.pid"))?;
        Ok(text.lines().next().unwrap_or_default().parse()?)
    }

    /// The URL of an empty database, for Telha to keep its data in.
    pub async fn new_database(&self) -> Result<String> {
        let name = format!("telha_{}", fastrand::u32(..));
        self.execute(&format!("CREATE DATABASE {name}")).await?;
        Ok(self.url.replace("///postgres?", &format!("///{name}?")))
    }

    /// Makes the next gigabyte of log files. A server that has run for a while reuses old ones,
    /// but a new one would stop to fill each with zeros.
    pub async fn make_room_in_log(&self) -> Result<()> {
        const FILE_BYTES: usize = 16 << 20;
        let names = format!(
            "SELECT pg_walfile_name(pg_current_wal_lsn() + n * {FILE_BYTES}) FROM generate_series(1, 64) n"
        );
        let log = self.directory.path().join("data/pg_wal");
        let owner = log.metadata()?.uid();
        for row in self.session(&[&names]).await?.run(0, &[]).await? {
            let path = log.join(row.get::<_, &str>(0));
            if !path.exists() {
                let mut file = fs::File::create(&path)?;
                io::copy(&mut io::repeat(0).take(FILE_BYTES as u64), &mut file)?;
                file.sync_all()?;
                chown(&path, Some(owner), None)?;
            }
        }
        Ok(())
    }

    /// Reads every table and index into the buffers, and has every connection map them.
    pub async fn warm_up(&self) -> Result<()> {
        let relations = "pg_class WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'i')";
        self.execute("CREATE EXTENSION IF NOT EXISTS pg_prewarm; CREATE EXTENSION IF NOT EXISTS pageinspect")
            .await?;
        self.execute(&format!("SELECT pg_prewarm(oid) FROM {relations}")).await?;
        // The kernel maps eight pages at a time.
        let touch = format!(
            "SELECT count(get_raw_page(relname, page))
             FROM (SELECT * FROM {relations}) r, generate_series(0, pg_relation_size(oid) / 8192 - 1, 8) page"
        );
        try_join_all(self.connections.iter().map(|client| client.batch_execute(&touch))).await?;
        Ok(())
    }

    pub async fn execute(&self, statements: &str) -> Result<()> {
        Ok(self.connections[0].batch_execute(statements).await?)
    }

    pub async fn session(&self, statements: &[&str]) -> Result<Session> {
        Ok(self.sessions(1, "", statements).await?.remove(0))
    }

    /// The first `count` connections, with `settings` in force and `statements` prepared.
    pub async fn sessions(&self, count: usize, settings: &str, statements: &[&str]) -> Result<Vec<Session>> {
        let prepare = async |client: &Arc<Client>| {
            client.batch_execute(&format!("RESET ALL; {settings}")).await?;
            let statements = try_join_all(statements.iter().map(|text| client.prepare(text))).await?;
            Ok(Session { client: client.clone(), statements })
        };
        try_join_all(self.connections[..count].iter().map(prepare)).await
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = Command::new(SCRIPT).arg("crash").arg(self.directory.path()).status();
    }
}

/// A connection with its prepared statements. Callers that share one are pipelined.
pub struct Session {
    client: Arc<Client>,
    statements: Vec<Statement>,
}

impl Session {
    /// One round trip, and one transaction.
    pub async fn run(&self, statement: usize, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        Ok(self.client.query(&self.statements[statement], parameters).await?)
    }

    pub async fn copy(&self, statement: usize, batches: impl Iterator<Item = CopyRows>) -> Result<u64> {
        let mut sink = pin!(self.client.copy_in(&self.statements[statement]).await?);
        sink.feed(Bytes::from_static(b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0")).await?;
        for batch in batches {
            sink.feed(batch.0.into()).await?;
        }
        sink.feed(Bytes::from_static(b"\xff\xff")).await?;
        Ok(sink.finish().await?)
    }
}

/// Rows in the binary format of `COPY`.
#[derive(Default)]
pub struct CopyRows(BytesMut);

impl CopyRows {
    pub fn add(&mut self, columns: &[Column<'_>]) {
        self.0.put_u16(columns.len() as u16);
        for column in columns {
            let start = self.0.len();
            self.0.put_u32(0);
            column.write(&mut self.0);
            let length = (self.0.len() - start - 4) as u32;
            self.0[start..start + 4].copy_from_slice(&length.to_be_bytes());
        }
    }
}

/// A value in PostgreSQL's binary form, as a parameter or in `COPY`.
#[derive(Clone, Copy, Debug)]
pub enum Column<'a> {
    Id(Uuid),
    Time(i64),
    Text(&'a str),
    /// An array of one.
    Labels(&'a str),
    Json(&'a [u8]),
    /// Already in its type's form.
    Binary(&'a [u8]),
}

/// PostgreSQL counts from 2000-01-01.
const EPOCH_MICROS: i64 = 946_684_800_000_000;
const JSONB_VERSION: u8 = 1;

impl Column<'_> {
    fn write(self, out: &mut BytesMut) {
        match self {
            Self::Id(id) => out.put_slice(id.as_bytes()),
            Self::Time(FOREVER) => out.put_i64(i64::MAX),
            Self::Time(micros) => out.put_i64(micros - EPOCH_MICROS),
            Self::Binary(bytes) => out.put_slice(bytes),
            Self::Text(text) => out.put_slice(text.as_bytes()),
            Self::Labels(label) => {
                // Dimensions, flags, element type, length, lower bound, and the element's size.
                [1, 0, Type::TEXT.oid(), 1, 1, label.len() as u32].into_iter().for_each(|n| out.put_u32(n));
                out.put_slice(label.as_bytes());
            }
            Self::Json(json) => {
                out.put_u8(JSONB_VERSION);
                out.put_slice(json);
            }
        }
    }
}

impl ToSql for Column<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull> {
        self.write(out);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

/// A column of a result, as it came.
pub struct Raw<'a>(&'a [u8]);

impl Raw<'_> {
    pub fn id(&self) -> Result<Uuid> {
        Ok(Uuid::from_slice(self.0)?)
    }

    pub fn micros(&self) -> Result<i64> {
        Ok(i64::from_be_bytes(self.0.try_into()?).saturating_add(EPOCH_MICROS))
    }

    pub fn json(&self) -> Result<serde_json::Value> {
        Ok(serde_json::from_slice(&self.0[1..])?)
    }
}

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
