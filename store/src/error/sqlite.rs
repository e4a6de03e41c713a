//! What SQLite's error codes mean to us.

use sqlx::error::DatabaseError;
use sqlx::sqlite::SqliteError;

use super::class::Class::{self, Fault, Outage, Refusal};

const ERROR: u32 = 1;
const BUSY: u32 = 5;
const LOCKED: u32 = 6;
const READ_ONLY: u32 = 8;
const IO: u32 = 10;
const CONSTRAINT: u32 = 19;

/// Every primary code of `sqlite3.h`, and the extended codes that differ from theirs.
const CLASSES: &[(Class, &[u32])] = &[
    // A statement to be prepared again, and a log that another connection has yet to recover.
    (Outage, &[extended(ERROR, 2), extended(READ_ONLY, 1)]),
    // A page with a wrong checksum, and a damaged file system.
    (Fault, &[extended(IO, 32), extended(IO, 33)]),
    // Access that is denied, a wrong key, and a page that cannot be deciphered.
    (
        Fault,
        &[extended(IO, 28), extended(IO, 35), extended(IO, 36)],
    ),
    // A commit hook objects to no row in particular.
    (Fault, &[extended(CONSTRAINT, 2)]),
    // Locks; a lack of memory; I/O; a full disk; a lost race for the log; a schema that has changed.
    (Outage, &[BUSY, LOCKED, 7, IO, 13, 15, 17]),
    // A value too large, constraints and triggers, a row id that is no integer.
    (Refusal, &[18, CONSTRAINT, 20]),
    // A file that is forbidden, read-only, damaged, missing, too large or no database.
    (Fault, &[3, READ_ONLY, 11, 14, 22, 26]),
    // A statement that is wrong, aborted, over its time limit or not authorised; a misuse; a bug.
    (Fault, &[ERROR, 4, 9, 23, 21, 25, 2]),
    // Those that no statement returns.
    (Fault, &[12, 16, 24, 27, 28]),
];

const fn extended(primary: u32, detail: u32) -> u32 {
    primary | (detail << 8)
}

const fn primary(code: u32) -> u32 {
    code & 0xff
}

pub(crate) fn class(error: &(dyn DatabaseError + 'static)) -> Option<Class> {
    Some(listed(code(error)?).unwrap_or(Fault))
}

pub(crate) fn is_busy(error: &(dyn DatabaseError + 'static)) -> bool {
    matches!(code(error).map(primary), Some(BUSY | LOCKED))
}

fn code(error: &(dyn DatabaseError + 'static)) -> Option<u32> {
    let code = error.try_downcast_ref::<SqliteError>()?.code()?;
    code.parse().ok()
}

fn listed(code: u32) -> Option<Class> {
    let find = |code| CLASSES.iter().find(|(_, codes)| codes.contains(&code));
    let found = find(code).or_else(|| find(primary(code)));
    found.map(|&(class, _)| class)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::path::PathBuf;
    use std::{env, fs};

    use sqlx::{Connection, SqliteConnection};

    use super::*;

    /// The header of the SQLite that is linked, from among the sources that cargo has unpacked.
    async fn header() -> String {
        let mut database = SqliteConnection::connect("sqlite::memory:").await.unwrap();
        let source = sqlx::query_scalar("SELECT sqlite_source_id()").fetch_one(&mut database);
        let source: String = source.await.unwrap();
        let home = || env::home_dir().unwrap().join(".cargo");
        let cargo = env::var_os("CARGO_HOME").map_or_else(home, PathBuf::from);
        let within = |folder: PathBuf| {
            let entries = fs::read_dir(folder).into_iter().flatten();
            entries.map(|entry| entry.unwrap().path())
        };
        within(cargo.join("registry/src"))
            .flat_map(within)
            .filter_map(|package| fs::read_to_string(package.join("sqlite3/sqlite3.h")).ok())
            .find(|header| header.contains(&source))
            .expect("the sources of libsqlite3-sys")
    }

    /// Each error's name, without `SQLITE_`, and its code.
    fn errors(header: &str) -> HashMap<&str, u32> {
        let (_, list) = header.split_once("/* beginning-of-error-codes */").unwrap();
        let (list, _) = list.split_once("#define SQLITE_OPEN_").unwrap();
        let mut codes = HashMap::from([("OK", 0)]);
        for line in list.lines().filter(|line| line.starts_with("#define")) {
            let words = line.split([' ', '(', ')', '|', '<']);
            let words = words.map(|word| word.trim_start_matches("SQLITE_"));
            let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
            let code = match words[2].parse() {
                Ok(code) => code,
                Err(_) => codes[words[2]] + words[3].parse::<u32>().unwrap() * 256,
            };
            codes.insert(words[1], code);
        }
        codes.retain(|name, _| !name.starts_with("OK") && !["ROW", "DONE"].contains(name));
        codes
    }

    #[tokio::test]
    async fn every_code_in_sqlites_own_list_has_its_class() {
        let header = header().await;
        let codes = errors(&header);
        assert!(codes.len() > 100);
        let outages = "BUSY LOCKED NOMEM IOERR FULL PROTOCOL SCHEMA ERROR_RETRY READONLY_RECOVERY";
        let refusals = "TOOBIG CONSTRAINT MISMATCH";
        let faults = "ERROR INTERNAL PERM ABORT READONLY INTERRUPT CORRUPT NOTFOUND CANTOPEN EMPTY \
                      MISUSE NOLFS AUTH FORMAT RANGE NOTADB NOTICE WARNING CONSTRAINT_COMMITHOOK \
                      IOERR_AUTH IOERR_DATA IOERR_CORRUPTFS IOERR_BADKEY IOERR_CODEC";
        let mut expected = HashMap::new();
        for (class, names) in [(Outage, outages), (Refusal, refusals), (Fault, faults)] {
            expected.extend(names.split_whitespace().map(|name| (codes[name], class)));
        }
        for (name, &code) in &codes {
            let class = expected.get(&code).or(expected.get(&(code % 256)));
            let class = class.unwrap_or_else(|| panic!("{name} is new"));
            assert_eq!(listed(code), Some(*class), "{name}");
        }
    }
}
