//! One workload on both sides: check that they agree, then let them take turns.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::LocalBoxFuture;
use telha::client::Client;
use telha::contracts::v1::GetServerInfoRequest;

use crate::load::History;
use crate::measure::{Load, Operation, ROUNDS, Round, Until, median};
use crate::peer::{Peer, Session};
use crate::report::{Figure, Race};
use crate::{Bench, CALLERS, Result, TENANT, cores, data, process};

/// Left alone, the planner joins bitmaps of far too many rows, and scans tables that were empty when it looked.
const INDEX_SCANS: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off";

/// One kind of operation, as each side does it. Answers are taken apart only when they are checked.
pub trait Workload: Send + Sync + Sized + 'static {
    /// How many times PostgreSQL's rate Telha should reach.
    const TARGET: f64;
    const CALLERS: usize = CALLERS;
    /// How many of the things that the rate counts one operation does.
    const UNITS: f64 = 1.0;
    const WRITES: bool = false;
    /// Whether the transport alone may keep Telha from the target.
    const IS_SMALL: bool = false;
    const STATEMENTS: &[&str];
    /// Settings that steer the planner. Each is tried, and the fastest is kept.
    const PLANS: &[&str] = &[INDEX_SCANS];
    /// What PostgreSQL runs before each of its rounds, off the clock.
    const UPKEEP: &str = "";

    type Question: Debug + Send + Sync;
    type Ours: Send;
    type Theirs: Send;
    /// An answer in a form that both sides share.
    type Answer: Debug + PartialEq;

    /// Whatever a workload needs beyond the seeded data is loaded here.
    async fn prepare(bench: &Bench) -> Result<Self>;

    fn question(&self, history: &History, random: &mut Rng, number: u64) -> Self::Question;

    fn telha(
        &self,
        client: &Client,
        question: &Self::Question,
    ) -> impl Future<Output = Result<Self::Ours>> + Send;

    fn postgres(
        &self,
        session: &Session,
        question: &Self::Question,
    ) -> impl Future<Output = Result<Self::Theirs>> + Send;

    /// After a write, this reads back what was written.
    async fn answers(
        &self,
        ours: (&Client, Self::Ours),
        theirs: (&Session, Self::Theirs),
    ) -> Result<[Self::Answer; 2]>;
}

/// A workload with the connections that its callers share.
pub struct Side<W, C> {
    workload: Arc<W>,
    history: History,
    connections: Vec<C>,
}

impl<W: Workload, C> Side<W, C> {
    pub fn new(workload: &Arc<W>, history: &History, connections: Vec<C>) -> Self {
        Self { workload: workload.clone(), history: history.clone(), connections }
    }

    fn turn(&self, caller: usize, number: u64) -> (&C, W::Question) {
        let question =
            self.workload.question(&self.history, &mut data::random(data::QUESTIONS, number), number);
        (&self.connections[caller % self.connections.len()], question)
    }
}

impl<W: Workload> Operation for Side<W, Client> {
    async fn perform(&self, caller: usize, number: u64) -> Result<()> {
        let (client, question) = self.turn(caller, number);
        self.workload.telha(client, &question).await.map(drop)
    }
}

impl<W: Workload> Operation for Side<W, Session> {
    async fn perform(&self, caller: usize, number: u64) -> Result<()> {
        let (session, question) = self.turn(caller, number);
        self.workload.postgres(session, &question).await.map(drop)
    }
}

/// A call that touches no data: the most that the transport allows.
struct EmptyCall(Vec<Client>);

impl Operation for EmptyCall {
    async fn perform(&self, caller: usize, _: u64) -> Result<()> {
        Ok(self.0[caller % self.0.len()].call(GetServerInfoRequest {}).await.map(drop)?)
    }
}

pub fn race<W: Workload>(bench: &Bench) -> LocalBoxFuture<'_, Result<Vec<Figure>>> {
    Box::pin(async move {
        Ok(vec![Figure::Race(run_race(bench, Arc::new(W::prepare(bench).await?), W::PLANS).await?)])
    })
}

/// For a workload that is prepared already, and has found PostgreSQL's `plans`.
pub async fn run_race<W: Workload>(bench: &Bench, workload: Arc<W>, plans: &[&str]) -> Result<Race> {
    let history = &bench.history;
    let servers = bench.pids(&bench.server)?;
    let clients = async |count| bench.server.connect_many(TENANT, count).await;

    // One connection for each caller, for each core, or for all.
    let mut counts = vec![W::CALLERS, cores().min(W::CALLERS), 1];
    counts.dedup();

    let mut theirs = None;
    if let Some(peer) = bench.peer() {
        let sessions = async |(count, plan)| peer.sessions(count, plan, W::STATEMENTS).await;
        let session = sessions((1, plans[0])).await?.remove(0);
        check(Side::new(&workload, history, clients(1).await?), &session).await?;
        before_their_round::<W>(peer).await?;
        let ways = counts.iter().flat_map(|count| plans.iter().map(|plan| (*count, *plan)));
        let side = async |way| Ok(Side::new(&workload, history, sessions(way).await?));
        theirs = Some((peer, fastest(W::CALLERS, ways, side).await?));
    }
    let side = async |count| Ok(Side::new(&workload, history, clients(count).await?));
    let ours = fastest(W::CALLERS, counts.clone(), side).await?;
    let empty = match W::IS_SMALL {
        true => Some(fastest(W::CALLERS, counts, async |count| Ok(EmptyCall(clients(count).await?))).await?),
        false => None,
    };
    process::settle(&servers).await;

    let [mut our_rounds, mut their_rounds, mut empty_rounds] = <[Vec<Round>; 3]>::default();
    for _ in 0..ROUNDS {
        our_rounds.push(ours.measure(bench.round(), &servers).await?);
        if let Some(empty) = &empty {
            empty_rounds.push(empty.measure(bench.round(), &servers).await?);
        }
        if let Some((peer, theirs)) = &theirs {
            before_their_round::<W>(peer).await?;
            their_rounds.push(theirs.measure(bench.round(), &servers).await?);
        }
    }
    let middle = |rounds: &[Round]| (!rounds.is_empty()).then(|| median(rounds).in_units(W::UNITS));
    Ok(Race {
        recall: None,
        target: W::TARGET,
        telha: median(&our_rounds).in_units(W::UNITS),
        postgres: middle(&their_rounds),
        empty_call: middle(&empty_rounds),
        connections: [
            ours.operation.connections.len(),
            theirs.map_or(0, |(_, theirs)| theirs.operation.connections.len()),
        ],
    })
}

async fn check<W: Workload>(ours: Side<W, Client>, session: &Session) -> Result<()> {
    let questions = if W::CALLERS as f64 > W::UNITS { 200 } else { 4 };
    for number in 0..questions {
        let (client, question) = ours.turn(0, number);
        let our_answer = ours.workload.telha(client, &question).await?;
        let their_answer = ours.workload.postgres(session, &question).await?;
        let [telha, postgres] = ours.workload.answers((client, our_answer), (session, their_answer)).await?;
        if telha != postgres {
            return Err(format!(
                "the answers differ\n{question:?}\nTelha: {telha:?}\nPostgreSQL: {postgres:?}"
            )
            .into());
        }
    }
    Ok(())
}

async fn before_their_round<W: Workload>(peer: &Peer) -> Result<()> {
    if W::WRITES {
        peer.make_room_in_log().await?;
    }
    peer.execute(W::UPKEEP).await
}

/// Warms a side up, and connects it in the way that serves it best.
async fn fastest<W: Copy, O: Operation>(
    callers: usize,
    ways: impl IntoIterator<Item = W>,
    connect: impl AsyncFn(W) -> Result<O>,
) -> Result<Load<O>> {
    const WARM_UP: Until = Until::Elapsed(Duration::from_millis(150));
    const TRIAL: Until = Until::Elapsed(Duration::from_millis(350));
    let mut trials = Vec::new();
    for way in ways {
        let load = Load::new(connect(way).await?, callers);
        load.run(WARM_UP).await?;
        trials.push((load.run(TRIAL).await?.per_second, way));
    }
    let (_, best) =
        trials.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).ok_or("there is no way to connect")?;
    Ok(Load::new(connect(best).await?, callers))
}
