//! The settings of the clouds' clients. Any value may be a secret, so none is ever shown.

use std::ffi::OsString;
use std::fmt;
use std::str::FromStr;

use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::AzureConfigKey;
use object_store::gcp::GoogleConfigKey;

/// A value shorter than this is no secret, and may be part of any word.
const SHORTEST_SECRET: usize = 6;

/// The name of a setting of one cloud.
pub(super) trait Key: FromStr {
    const PREFIX: &str;
}

impl Key for AmazonS3ConfigKey {
    const PREFIX: &str = "AWS_";
}

impl Key for GoogleConfigKey {
    const PREFIX: &str = "GOOGLE_";
}

impl Key for AzureConfigKey {
    const PREFIX: &str = "AZURE_";
}

/// Names in upper case and their values, in the order in which they apply.
#[derive(Clone, Default)]
pub(super) struct Settings(Vec<(String, String)>);

impl Settings {
    /// Takes the variables that are settings and have a value.
    pub(super) fn of_environment(variables: impl Iterator<Item = (OsString, OsString)>) -> Self {
        let texts = variables.filter_map(|(name, value)| {
            let name = match name.into_string().ok()? {
                // Azure's own hosts set this one.
                name if name == "IDENTITY_ENDPOINT" => format!("AZURE_{name}"),
                name => name,
            };
            Some((name, value.into_string().ok()?))
        });
        let mut settings =
            Vec::from_iter(texts.filter(|(name, value)| is_known(name) && !value.is_empty()));
        // Of two names for one setting, the same wins in every process.
        settings.sort_unstable();
        Self(settings)
    }

    pub(super) fn add(&mut self, name: &str, value: String) {
        self.0.push((name.to_ascii_uppercase(), value));
    }

    /// Those of one cloud, unless one of them is malformed or any name is unknown.
    pub(super) fn of<K: Key>(&self) -> Result<Vec<(K, &str)>, String> {
        let mut own = Vec::new();
        for (name, value) in &self.0 {
            if !is_known(name) {
                return Err(format!(
                    "`{name}` is not a setting of object storage; give its name as in the \
                     environment, such as `AWS_ENDPOINT_URL`"
                ));
            }
            let Some(key) = parse(name) else {
                continue;
            };
            // JSON and certificates have lines. The other values go into headers.
            if value.contains(char::is_control) && !value.trim_start().starts_with(['{', '-']) {
                return Err(format!(
                    "`{name}` has a line break or another control character; remove that"
                ));
            }
            own.push((key, value.as_str()));
        }
        Ok(own)
    }

    /// Puts each setting's name in place of its value, in a text that somebody else wrote.
    pub(super) fn conceal(&self, text: &str) -> String {
        let mut secrets = Vec::from_iter(self.0.iter().filter(|it| it.1.len() >= SHORTEST_SECRET));
        secrets.sort_unstable_by_key(|(_, value)| usize::MAX - value.len());
        let conceal = |text: String, (name, value): &(String, String)| {
            text.replace(value, &format!("${name}"))
        };
        secrets.into_iter().fold(text.to_owned(), conceal)
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.0.iter().map(|(name, _)| name);
        f.debug_list().entries(names).finish()
    }
}

fn parse<K: Key>(name: &str) -> Option<K> {
    let key = name.to_ascii_lowercase().parse().ok();
    key.filter(|_| name.starts_with(K::PREFIX))
}

fn is_known(name: &str) -> bool {
    parse::<AmazonS3ConfigKey>(name).is_some()
        || parse::<GoogleConfigKey>(name).is_some()
        || parse::<AzureConfigKey>(name).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_variables_that_are_settings_are_taken() {
        let variables = [
            ("AWS_REGION", "eu-west-1"),
            ("AWS_SESSION_TOKEN", ""),
            ("AWS_PAGER", "less"),
            ("TOKEN", "of something else"),
            ("IDENTITY_ENDPOINT", "http://localhost"),
        ];
        let variables = variables.map(|(name, value)| (name.into(), value.into()));
        let settings = Settings::of_environment(variables.into_iter());

        let amazon = settings.of::<AmazonS3ConfigKey>().unwrap();
        assert_eq!(amazon, [(AmazonS3ConfigKey::Region, "eu-west-1")]);
        let azure = settings.of::<AzureConfigKey>().unwrap();
        assert_eq!(azure, [(AzureConfigKey::MsiEndpoint, "http://localhost")]);
    }
}
