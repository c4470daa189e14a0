//! The seeded data. Every value is a function of a record's number, so nothing is kept in memory.
//!
//! History is written in *generations*. The first creates every record; each later one gives some of
//! them a new version from a later date on. One record in ten is *linked*: it knows ten other linked
//! records at any time, and swaps one of them for another on some day.

use std::io::Write;

use fastrand::Rng;
use uuid::Uuid;

pub const LABEL: &str = "Person";
pub const LINK_TYPE: &str = "KNOWS";
pub const INDEXED: [&str; 2] = ["team", "salary"];

pub const GENERATIONS: usize = 6;
/// The last generation, which `compare` looks for, changes this many records.
pub const RECENT_CHANGES: u64 = 1_000;
pub const LINKED_EVERY: u64 = 10;
const LINKS_AT_ONCE: u64 = 10;
const TEAM_SIZE: u64 = 100;
const CITIES: u64 = 100;

pub const DAY_MICROS: i64 = 86_400_000_000;
const YEAR_MICROS: i64 = 365 * DAY_MICROS;
/// 2010-01-01
pub const BEGINNING_MICROS: i64 = 1_262_304_000_000_000;
pub const FOREVER: i64 = i64::MAX;

const WORDS: [&str; 16] = [
    "amber", "basalt", "cedar", "delta", "ember", "fjord", "garnet", "harbour", "indigo", "juniper",
    "kestrel", "lagoon", "meadow", "nickel", "orchid", "pepper",
];
const EXTRA_FIELDS: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Shape {
    /// Ten properties in about 230 bytes, and every key as likely as any other
    Plain,
    /// Over forty properties in about 900 bytes, with hot records, large teams and hubs
    Wide,
}

#[derive(Clone, Copy, Debug)]
pub struct Data {
    pub shape: Shape,
    pub records: u64,
}

pub struct Link {
    pub to: u64,
    pub start_micros: i64,
    pub end_micros: i64,
}

/// Independent random numbers for each `purpose` and `number`.
pub fn random(purpose: u64, number: u64) -> Rng {
    Rng::with_seed(Rng::with_seed(purpose << 56 ^ number).u64(..))
}

const IDS: u64 = 1;
const LASTING: u64 = 2;
const CHANGING: u64 = 3;
const STARTS: u64 = 4;
const HISTORIES: u64 = 5;
const LINKS: u64 = 6;
pub const QUESTIONS: u64 = 7;

pub fn id(record: u64) -> Uuid {
    uuid::Builder::from_random_bytes(random(IDS, record).u128(..).to_be_bytes()).into_uuid()
}

pub fn start_micros(record: u64, generation: usize) -> i64 {
    let day = random(STARTS, version_number(record, generation)).i64(0..365);
    BEGINNING_MICROS + 2 * generation as i64 * YEAR_MICROS + day * DAY_MICROS
}

/// A moment in the years of the generations, by which every record has begun.
pub fn past_micros(random: &mut Rng) -> i64 {
    BEGINNING_MICROS + random.i64(YEAR_MICROS..2 * GENERATIONS as i64 * YEAR_MICROS)
}

fn version_number(record: u64, generation: usize) -> u64 {
    record * GENERATIONS as u64 + generation as u64
}

impl Data {
    /// Half of the records have one version, and the others two, three or five.
    pub fn has_version(self, record: u64, generation: usize) -> bool {
        if generation == GENERATIONS - 1 {
            return record.is_multiple_of(self.records / RECENT_CHANGES);
        }
        generation < [1, 1, 1, 1, 1, 2, 2, 3, 3, 5][random(HISTORIES, record).usize(..10)]
    }

    /// A record to read or change. In the wide shape a hundredth of them get nearly a third of the calls.
    pub fn any_record(self, random: &mut Rng) -> u64 {
        self.scattered(random, self.records, 4.0)
    }

    pub fn any_linked_record(self, random: &mut Rng) -> u64 {
        self.scattered(random, self.records / LINKED_EVERY, 2.0) * LINKED_EVERY
    }

    pub fn any_team(self, random: &mut Rng) -> String {
        format!("team-{}", random.u64(..self.records / TEAM_SIZE))
    }

    pub fn links(self, record: u64) -> Vec<Link> {
        if !record.is_multiple_of(LINKED_EVERY) {
            return Vec::new();
        }
        let mut random = random(LINKS, record);
        let mut links = Vec::<Link>::new();
        while links.len() as u64 <= LINKS_AT_ONCE {
            let to = self.any_linked_record(&mut random);
            if to != record && links.iter().all(|link| link.to != to) {
                links.push(Link { to, start_micros: BEGINNING_MICROS, end_micros: FOREVER });
            }
        }
        let swap_micros = past_micros(&mut random) / DAY_MICROS * DAY_MICROS;
        (links[0].end_micros, links[1].start_micros) = (swap_micros, swap_micros);
        links
    }

    /// Keys come in the order that a person would write them, so each side has to sort them.
    pub fn properties(self, record: u64, generation: usize) -> Vec<u8> {
        let mut json = Vec::with_capacity(if self.shape == Shape::Wide { 1024 } else { 256 });
        self.write_json(&mut json, &self.person(record, generation)).expect("memory takes any write");
        json
    }

    pub const CSV_HEADER: &str = "name,email,age,city,team,salary,rating,active,hired,note\n";

    /// The first version's plain properties.
    pub fn write_csv(self, out: &mut Vec<u8>, record: u64) {
        self.write_csv_version(out, record, 0);
    }

    pub const NARROW_CSV_HEADER: &str = "id,name,city,team,salary\n";

    pub fn write_narrow_csv_version(self, out: &mut Vec<u8>, record: u64, generation: usize) {
        let Person { words: [a, b, ..], city, team, salary, .. } = self.person(record, generation);
        writeln!(out, "{record},{a} {b},city-{city},team-{team},{salary}").expect("memory takes any write");
    }

    pub fn write_csv_version(self, out: &mut Vec<u8>, record: u64, generation: usize) {
        let Person { words: [a, b, c, d, e, f, g], age, city, team, salary, rating, active, year, .. } =
            self.person(record, generation);
        writeln!(
            out,
            "{a} {b},{a}.{record}@example.com,{age},city-{city},team-{team},{salary},0.{rating},{active},\
             {year}-06-15,\"Likes {c}, {d} and {e}; not {f} or {g}\""
        )
        .expect("memory takes any write");
    }

    fn write_json(self, out: &mut Vec<u8>, person: &Person) -> std::io::Result<()> {
        let Person { record, words: [a, b, c, d, e, f, g], age, city, team, salary, rating, active, year } =
            person;
        write!(
            out,
            "{{\"name\":\"{a} {b}\",\"email\":\"{a}.{record}@example.com\",\"age\":{age},\
             \"city\":\"city-{city}\",\"team\":\"team-{team}\",\"salary\":{salary},\"rating\":0.{rating},\
             \"active\":{active},\"hired\":\"{year}-06-15\",\"note\":\"Likes {c}, {d} and {e}; not {f} or {g}\""
        )?;
        if self.shape == Shape::Wide {
            write!(out, r#","tags":["{c}","{d}","{e}"],"address":{{"street":"{f} road","number":{age}}}"#)?;
            for field in 0..EXTRA_FIELDS {
                match field % 3 {
                    0 => write!(out, r#","count_{field}":{}"#, record * 31 + field as u64)?,
                    _ => write!(out, r#","field_{field}":"{} {year}""#, person.words[field % 7])?,
                }
            }
        }
        out.write_all(b"}")
    }

    fn person(self, record: u64, generation: usize) -> Person {
        let mut lasting = random(LASTING, record);
        let mut changing = random(CHANGING, version_number(record, generation));
        // One change in four is also a move.
        let mut place = if changing.u8(..4) == 0 { changing.fork() } else { lasting.clone().fork() };
        Person {
            record,
            words: std::array::from_fn(|_| WORDS[lasting.usize(..WORDS.len())]),
            age: lasting.u32(18..68),
            city: self.scattered(&mut place, CITIES, 3.0),
            team: self.scattered(&mut place, self.records / TEAM_SIZE, 1.5),
            salary: changing.u32(20_000..40_000) + 20_000 * generation as u32,
            rating: changing.u32(10..100) * 10 + 5,
            active: lasting.bool(),
            year: lasting.u32(1990..2010),
        }
    }

    /// A number below `bound`. In the wide shape a few come up far more often, and they are not neighbours.
    fn scattered(self, random: &mut Rng, bound: u64, skew: f64) -> u64 {
        const PRIME: u64 = 2_654_435_761;
        match self.shape {
            Shape::Plain => random.u64(..bound),
            Shape::Wide => (random.f64().powf(skew) * bound as f64) as u64 * PRIME % bound,
        }
    }
}

struct Person {
    record: u64,
    words: [&'static str; 7],
    age: u32,
    city: u64,
    team: u64,
    salary: u32,
    rating: u32,
    active: bool,
    year: u32,
}
