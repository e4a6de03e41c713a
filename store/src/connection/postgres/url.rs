//! Reading a PostgreSQL URL, and the variables that stand in for what it leaves out.
//!
//! The driver passes over the parameters of libpq's that it does not know. Each one that promises
//! something about the connection's security is honoured here, or refused before any connection.

use std::env;
use std::path::PathBuf;

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

use crate::Error;
use crate::error::malformed_url;

/// A parameter that the driver cannot act on.
struct Demand {
    name: &'static str,
    variable: Option<&'static str>,
    /// The values that every connection meets anyway.
    met: &'static [&'static str],
    /// What to do besides leaving it out.
    remedy: &'static str,
}

const VERIFY: &str = "authenticate the server with `sslmode=verify-full`";
const REVOKE: &str = "give `sslrootcert` only authorities that have revoked nothing";

#[rustfmt::skip]
const DEMANDS: &[Demand] = &[
    demand("channel_binding", Some("PGCHANNELBINDING"), &["disable", "prefer"], VERIFY),
    demand("gssencmode", Some("PGGSSENCMODE"), &["disable", "prefer"], VERIFY),
    demand("min_protocol_version", Some("PGMINPROTOCOLVERSION"), &["3.0"], "allow version 3.0"),
    demand("require_auth", Some("PGREQUIREAUTH"), &[], VERIFY),
    demand("requirepeer", Some("PGREQUIREPEER"), &[], "let only the server write to its socket's folder"),
    demand("service", Some("PGSERVICE"), &[], "put the service's parameters in the URL"),
    demand("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION"), &["TLSv1.3"], "set it on the server"),
    demand("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION"), &["TLSv1", "TLSv1.1", "TLSv1.2"], "set it on the server"),
    demand("sslcertmode", Some("PGSSLCERTMODE"), &["allow"], "choose with `sslcert` whether a certificate is sent"),
    demand("sslcompression", None, &["0"], "do without compression"),
    demand("sslcrl", Some("PGSSLCRL"), &[], REVOKE),
    demand("sslcrldir", Some("PGSSLCRLDIR"), &[], REVOKE),
    demand("sslnegotiation", Some("PGSSLNEGOTIATION"), &["postgres"], "demand TLS with `sslmode`"),
    demand("sslpassword", None, &[], "give `sslkey` a key that is not encrypted"),
    demand("sslsni", Some("PGSSLSNI"), &["1"], "name the host by its address"),
    demand("target_session_attrs", Some("PGTARGETSESSIONATTRS"), &["any", "prefer-standby"], "name a host that always leads to the server you want"),
];

const fn demand(
    name: &'static str,
    variable: Option<&'static str>,
    met: &'static [&'static str],
    remedy: &'static str,
) -> Demand {
    Demand {
        name,
        variable,
        met,
        remedy,
    }
}

/// The options that `url` and the environment ask for, unless a connection would fall short of them.
pub(crate) fn options(url: &str) -> Result<PgConnectOptions, Error> {
    let url = Url::parse(url).map_err(|cause| sqlx::Error::Configuration(cause.into()));
    let mut url = url.map_err(malformed_url)?;
    // Parts of such a password would be taken for the host or the database, which are shown.
    if url.path().contains('@') || url.fragment().is_some_and(|it| it.contains('@')) {
        let problem = "has an `@` after its host; write `/`, `#` and `@` in a password or a name \
                       as %2F, %23 and %40";
        return Err(Error::Url {
            problem: problem.to_owned(),
        });
    }
    let mut parameters = Parameters(url.query_pairs().into_owned().collect());
    for demand in DEMANDS {
        if let Some(given) = parameters.take(&[demand.name], demand.variable)
            && !demand.met.contains(&&*given.value)
        {
            let remedy = demand.remedy;
            return Err(given.refuse(&format!("cannot be honoured: leave it out, and {remedy}")));
        }
    }
    let (mode, root) = parameters.take_tls()?;
    parameters.check_rest()?;

    url.query_pairs_mut().clear().extend_pairs(&parameters.0);
    let options = PgConnectOptions::from_url(&url).map_err(malformed_url)?;
    let options = options.ssl_mode(mode);
    Ok(match root {
        Root::File(file) => options.ssl_root_cert(file),
        // The driver would take the variable for a file's name.
        Root::System | Root::Unnamed if env::var_os(ROOT_VARIABLE).is_some() => {
            options.ssl_root_cert_from_pem(Vec::new())
        }
        Root::Variable | Root::System | Root::Unnamed => options,
    })
}

/// Whether libpq would now try without TLS: that was only preferred, and the handshake has failed
/// or the server has no rule that admits an encrypted connection.
pub(super) fn may_go_plain(options: &PgConnectOptions, error: &Error) -> bool {
    let is_about_tls = match error.driver_error() {
        Some(sqlx::Error::Tls(_)) => true,
        Some(sqlx::Error::Io(cause)) => cause.kind() == std::io::ErrorKind::InvalidData,
        Some(sqlx::Error::Database(refusal)) => refusal.code().as_deref() == Some("28000"),
        _ => false,
    };
    is_about_tls && matches!(options.get_ssl_mode(), PgSslMode::Prefer)
}

const ROOT_VARIABLE: &str = "PGSSLROOTCERT";

/// Where the certificates of the trusted authorities are.
enum Root {
    Unnamed,
    System,
    File(PathBuf),
    /// The driver reads it, and it may hold the certificates themselves.
    Variable,
}

/// What is left of a URL's query.
struct Parameters(Vec<(String, String)>);

/// A parameter's value, and where it was found.
struct Given {
    value: String,
    name: String,
    in_url: bool,
}

impl Given {
    /// The value is not repeated, since it may be a secret.
    fn refuse(&self, why: &str) -> Error {
        let problem = match self.in_url {
            true => format!("has the parameter `{}`, which {why}", self.name),
            false => format!("is used with the variable `{}`, which {why}", self.name),
        };
        Error::Url { problem }
    }
}

impl Parameters {
    /// Removes a parameter under all its spellings. As in libpq, the last counts, the variable
    /// stands in if there is none, and an empty value is as good as none.
    fn take(&mut self, names: &[&str], variable: Option<&str>) -> Option<Given> {
        let is_named = |(name, _): &mut (String, String)| names.contains(&name.as_str());
        let last = self.0.extract_if(.., is_named).last();
        let in_url = last.is_some();
        let (name, value) = last.or_else(|| {
            let value = env::var_os(variable?)?.to_string_lossy().into_owned();
            Some((variable?.to_owned(), value))
        })?;
        (!value.is_empty()).then_some(Given {
            value,
            name,
            in_url,
        })
    }

    /// The mode that libpq would use, and the authorities that it would trust.
    fn take_tls(&mut self) -> Result<(PgSslMode, Root), Error> {
        let given = self.take_mode()?;
        let names = ["sslrootcert", "ssl-root-cert", "ssl-ca"];
        let root = match self.take(&names, Some(ROOT_VARIABLE)) {
            Some(root) if root.value == "system" => Root::System,
            Some(root) if root.in_url => Root::File(root.value.into()),
            Some(_) => Root::Variable,
            None => default_file("root.crt").map_or(Root::Unnamed, Root::File),
        };
        let Some(given) = given else {
            return Ok(match root {
                Root::System => (PgSslMode::VerifyFull, root),
                _ => (PgSslMode::Prefer, root),
            });
        };
        let modes = "must be disable, allow, prefer, require, verify-ca or verify-full";
        let mode = given.value.parse().map_err(|_| given.refuse(modes))?;
        let mode = match (mode, &root) {
            (PgSslMode::VerifyFull, _) => PgSslMode::VerifyFull,
            // Anybody can get a public certificate for some name.
            (_, Root::System) => {
                return Err(given.refuse("must be verify-full with `sslrootcert=system`"));
            }
            (PgSslMode::VerifyCa, Root::Unnamed) => {
                return Err(given.refuse("must be verify-full unless `sslrootcert` names a file"));
            }
            (PgSslMode::Require, Root::File(_) | Root::Variable) => PgSslMode::VerifyCa,
            (mode, _) => mode,
        };
        if matches!(mode, PgSslMode::VerifyCa | PgSslMode::VerifyFull)
            && matches!(root, Root::File(_) | Root::Variable)
            && let Some(list) = default_file("root.crl")
        {
            let list = list.display();
            let why = format!("cannot be honoured with the revocations in {list}: remove that");
            return Err(given.refuse(&format!("{why} file, and {REVOKE}")));
        }
        Ok((mode, root))
    }

    /// `sslmode`, or one of the older ways to say `require`.
    fn take_mode(&mut self) -> Result<Option<Given>, Error> {
        let mode = self.take(&["sslmode", "ssl-mode"], Some("PGSSLMODE"));
        let Some(mut switch) = self.take(&["ssl", "requiressl"], Some("PGREQUIRESSL")) else {
            return Ok(mode);
        };
        match (&*switch.value, mode) {
            (_, Some(mode)) if mode.in_url || !switch.in_url => Ok(Some(mode)),
            ("0" | "false", mode) => Ok(mode),
            ("1" | "true", _) => {
                switch.value = "require".to_owned();
                Ok(Some(switch))
            }
            _ => Err(switch.refuse("must be true or false")),
        }
    }

    /// A misspelt `sslmode`, or another driver's word for it, must not leave the connection plain.
    fn check_rest(&self) -> Result<(), Error> {
        const KNOWN: [&str; 4] = ["sslcert", "ssl-cert", "sslkey", "ssl-key"];
        let is_unknown = |name: &&String| {
            let lower = name.to_ascii_lowercase();
            (lower.starts_with("ssl") || lower.starts_with("tls"))
                && !KNOWN.contains(&name.as_str())
        };
        match self.0.iter().map(|(name, _)| name).find(is_unknown) {
            None => Ok(()),
            Some(name) => Err(Error::Url {
                problem: format!(
                    "has the unknown parameter {name:?}: TLS is set with `sslmode`, \
                     `sslrootcert`, `sslcert` and `sslkey`"
                ),
            }),
        }
    }
}

/// A file in the folder where libpq looks unasked, if it is there.
fn default_file(name: &str) -> Option<PathBuf> {
    let folder = match cfg!(windows) {
        true => PathBuf::from(env::var_os("APPDATA")?).join("postgresql"),
        false => env::home_dir()?.join(".postgresql"),
    };
    Some(folder.join(name)).filter(|file| file.exists())
}
