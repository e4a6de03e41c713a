use std::error::Error as _;

use braidway_admission::{Catalog, Error, Fallback, Outcome, Presenter, Reason};
use tokio::sync::watch;

use crate::rig::{Foreign, Rig};

fn failure() -> Error {
    Rig::new()
        .finish(Outcome::error(Foreign(1)))
        .snapshot()
        .result()
        .unwrap_err()
}

#[test]
fn both_catalogs_cover_every_code() {
    assert!(
        Reason::ALL
            .iter()
            .map(|reason| reason.code())
            .eq(0xA005_0001..=0xA005_000F)
    );
    let (english, chinese) = (Catalog::en(), Catalog::zh_cn());
    for &reason in Reason::ALL {
        assert_eq!(english.text(reason), Some(reason.text()));
        assert!(!chinese.text(reason).unwrap().is_ascii());
    }
}

#[test]
fn the_language_is_read_on_each_use_and_earlier_results_keep_their_text() {
    let (setting, language) = watch::channel("en".to_owned());
    let presenter = Presenter::new(language, [Catalog::en(), Catalog::zh_cn()]);
    let error = failure();
    let before = presenter.present(&error);
    setting.send_replace("zh-cn".into());
    let after = presenter.present(&error);

    assert_eq!(before.text(), "the operation reported an error");
    assert_eq!(
        (after.requested(), after.language(), after.fallback()),
        ("zh-cn", "zh-CN", None)
    );
    assert_eq!(
        after.to_string(),
        "操作报告了错误 (operation.operation_failed, 0xA005000C)"
    );
    assert!(error.to_string().is_ascii() && format!("{after:?}").contains("OperationFailed"));
}

#[test]
fn whatever_is_missing_falls_back_to_english_and_keeps_the_error() {
    for (tag, why) in [
        ("", Fallback::NoSetting),
        ("fr", Fallback::NoLanguage),
        ("nb", Fallback::NoEntry),
    ] {
        let partial = Catalog::new("nb", [(Reason::Closed, "stengt")]);
        let shown = Presenter::new(watch::channel(tag.into()).1, [partial]).present(&failure());
        assert_eq!((shown.language(), shown.fallback()), ("en", Some(why)));
        assert_eq!(shown.text(), Reason::OperationFailed.text());
        assert!(shown.error().source().unwrap().is::<Foreign>());
    }
}

#[test]
fn a_foreign_error_passes_through() {
    let presenter = Presenter::new(watch::channel("en".into()).1, [Catalog::en()]);
    assert!(
        presenter
            .try_present(&Foreign(1))
            .unwrap_err()
            .is::<Foreign>()
    );
    assert!(presenter.try_present(&failure()).is_ok());
}
