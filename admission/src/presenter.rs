//! Errors in the reader's language. Nothing else in the crate depends on this.

use std::{borrow::Cow, collections::HashMap, error::Error as StdError, fmt, sync::Arc};

use tokio::sync::watch;

use crate::{Error, Reason};

/// The text of each [`Reason`] in one language.
#[derive(Debug, Clone)]
pub struct Catalog {
    language: Cow<'static, str>,
    texts: HashMap<Reason, Cow<'static, str>>,
}

impl Catalog {
    /// Makes a catalog for a language tag, such as `nb`. It need not cover every reason.
    pub fn new(
        language: impl Into<Cow<'static, str>>,
        texts: impl IntoIterator<Item = (Reason, impl Into<Cow<'static, str>>)>,
    ) -> Self {
        let texts = texts
            .into_iter()
            .map(|(reason, text)| (reason, text.into()));
        Self {
            language: language.into(),
            texts: texts.collect(),
        }
    }

    /// Its entry for `reason`.
    pub fn text(&self, reason: Reason) -> Option<&str> {
        self.texts.get(&reason).map(AsRef::as_ref)
    }

    /// English, as `en`.
    pub fn en() -> Self {
        Self::new(
            "en",
            Reason::ALL.iter().map(|&reason| (reason, reason.text())),
        )
    }

    /// Simplified Chinese, as `zh-CN`.
    pub fn zh_cn() -> Self {
        let text = |reason| match reason {
            Reason::InvalidOptions => "选项无效",
            Reason::InvalidHandle => "此处不能使用该句柄",
            Reason::Closed => "不再接受新的工作",
            Reason::LimitExceeded => "已达到上限",
            Reason::WaitInterrupted => "等待已取消",
            Reason::InvalidRequest => "请求无效",
            Reason::MissingOutcome => "工作已结束，但没有给出结果",
            Reason::OutcomeSettled => "结果已经发布",
            Reason::AuthorityReleased => "工作已经结束",
            Reason::WorkPending => "工作仍在进行",
            Reason::EvidenceFailed => "操作记录未被接收",
            Reason::OperationFailed => "操作报告了错误",
            Reason::SourceUnavailable => "资源不可用",
            Reason::RuntimeSerialization => "运行中的句柄不能序列化",
            Reason::Panicked => "工作发生了 panic",
        };
        Self::new(
            "zh-CN",
            Reason::ALL.iter().map(|&reason| (reason, text(reason))),
        )
    }
}

/// Why a [`Presentation`] has the static English text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fallback {
    /// The language setting is empty.
    NoSetting,
    /// No catalog has the language.
    NoLanguage,
    /// None of the language's catalogs has the reason.
    NoEntry,
}

/// Presents errors in whichever language its setting names at the time.
#[derive(Debug, Clone)]
pub struct Presenter {
    language: watch::Receiver<String>,
    catalogs: Arc<[Catalog]>,
}

impl Presenter {
    /// Binds `catalogs` to a setting. Tags match whatever their case, and the first catalog with an
    /// entry wins.
    pub fn new(
        language: watch::Receiver<String>,
        catalogs: impl IntoIterator<Item = Catalog>,
    ) -> Self {
        Self {
            language,
            catalogs: catalogs.into_iter().collect(),
        }
    }

    /// Looks up the error's text, falling back to English.
    pub fn present(&self, error: &Error) -> Presentation {
        let requested = self.language.borrow().clone();
        let (language, text, fallback) = match self.find(&requested, error.reason()) {
            Ok((language, text)) => (language.clone(), text.clone(), None),
            Err(why) => ("en".into(), error.reason().text().into(), Some(why)),
        };
        Presentation {
            error: error.clone(),
            text,
            requested,
            language,
            fallback,
        }
    }

    /// Presents an error of any type, if it is this crate's.
    ///
    /// # Errors
    ///
    /// Hands back a foreign error untouched. Its text may be unfit to log.
    pub fn try_present<'e>(
        &self,
        error: &'e (dyn StdError + 'static),
    ) -> Result<Presentation, &'e (dyn StdError + 'static)> {
        error
            .downcast_ref()
            .map(|own| self.present(own))
            .ok_or(error)
    }

    fn find(
        &self,
        tag: &str,
        reason: Reason,
    ) -> Result<(&Cow<'static, str>, &Cow<'static, str>), Fallback> {
        if tag.is_empty() {
            return Err(Fallback::NoSetting);
        }
        let mut catalogs = self
            .catalogs
            .iter()
            .filter(|catalog| catalog.language.eq_ignore_ascii_case(tag))
            .peekable();
        catalogs.peek().ok_or(Fallback::NoLanguage)?;
        catalogs
            .find_map(|catalog| Some((&catalog.language, catalog.texts.get(&reason)?)))
            .ok_or(Fallback::NoEntry)
    }
}

/// An error with its text in one language. It never changes, and is as safe to log as the error.
#[derive(Debug, Clone)]
pub struct Presentation {
    error: Error,
    text: Cow<'static, str>,
    requested: String,
    language: Cow<'static, str>,
    fallback: Option<Fallback>,
}

impl Presentation {
    /// The original, whose [`Reason`] has the code and the identifier.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// What the error means.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// What the setting said.
    pub fn requested(&self) -> &str {
        &self.requested
    }

    /// The language of the text.
    pub fn language(&self) -> &str {
        &self.language
    }

    /// Why it fell back to English, if it did.
    pub fn fallback(&self) -> Option<Fallback> {
        self.fallback
    }
}

impl fmt::Display for Presentation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = self.error.reason();
        write!(
            f,
            "{} ({}, {:#010X})",
            self.text,
            reason.identifier(),
            reason.code()
        )
    }
}
