//! Reads the flags and the config file that the user gives an engine.

use crate::{
    Engine, Serve,
    flags::{Flags, identity, is_among},
    settings::Settings,
};
use benchloom_api::InputError;
use benchloom_site::merge_patch;
use indexmap::IndexMap;
use serde_json::Value;

/// Flags that would put a secret where other users can read it.
const SECRET_FLAGS: [&str; 3] = ["api-key", "admin-api-key", "hf-token"];

/// The user's flags, less those that are common settings under the engine's own name.
pub(crate) fn read_args(
    serve: &Serve,
    engine: &Engine,
    settings: &mut Settings,
) -> Result<Flags, InputError> {
    let specific = serve.args_for.get(&engine.name);
    if specific.is_none() && !serve.args_for.is_empty() && !engine.simulated {
        let others = serve.args_for.keys().cloned().collect::<Vec<_>>().join(", ");
        let message = format!("there are flags for {others}, but none for {}", engine.name);
        return Err(InputError::new("serve.args_for", message).hint(format!(
            "add the preset of one of those engines, or give their equivalent in serve.args_for.{} ({{}} if it needs none)",
            engine.name
        )));
    }
    let sources = [
        (vec!["serve", "args_for", &engine.name], specific),
        (vec!["serve", "args"], Some(&serve.args)),
    ];
    let mut flags = Flags::default();
    let mut given = IndexMap::new();
    for (parent, args) in sources {
        for (name, value) in args.into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            let mut path: Vec<_> = parent.iter().map(|key| (*key).to_owned()).collect();
            path.push(name.clone());
            check_flag(engine, name, value)
                .map_err(|error| InputError { path: path.clone(), ..error })?;
            let key = path.join(".");
            if let Some((earlier_key, earlier)) = given.insert(identity(name), (key.clone(), value))
                && earlier != value
            {
                let reason = format!("{key} replaces {earlier_key}");
                settings.changed.insert(earlier_key, reason);
            }
            if !settings.absorb(engine, &path, value)? {
                flags.set(name, value.clone());
            }
        }
    }
    Ok(flags)
}

/// What holds for a flag of any program.
pub(crate) fn check_spelling(name: &str, value: &Value) -> Result<(), InputError> {
    let refuse = |message: &str, hint: &str| Err(InputError::new("", message).hint(hint));
    if name.trim_start_matches('-').is_empty() || name.contains([' ', '=']) {
        refuse("this is not the name of a flag", "write `max-model-len: 8192`")
    } else if SECRET_FLAGS.contains(&identity(name).as_str()) || value.get("secret").is_some() {
        refuse("other users can read a secret on a command line", "use serve.api_key or serve.env")
    } else {
        Ok(())
    }
}

fn check_flag(engine: &Engine, name: &str, value: &Value) -> Result<(), InputError> {
    let refuse = |message: &str, hint: &str| Err(InputError::new("", message).hint(hint));
    let owned = engine.launch.keys().chain(&engine.model_flag).chain(&engine.hub_flag);
    check_spelling(name, value)?;
    if is_among(name, owned) {
        refuse(
            "the deployment sets this flag itself",
            "it picks the addresses and roles; model.id, model.path and model.name choose the model",
        )
    } else if is_among(name, &engine.config_flag) {
        refuse("the deployment writes this file itself", "put its contents in serve.config")
    } else {
        check_allowed(engine, name)
    }
}

fn check_allowed(engine: &Engine, name: &str) -> Result<(), InputError> {
    match engine.refused.iter().find(|(refused, _)| identity(refused) == identity(name)) {
        Some((_, hint)) => {
            let message = "with this, the plan could not tell the server's GPUs or context length";
            Err(InputError::new("", message).hint(hint))
        }
        None => Ok(()),
    }
}

/// Lays `serve.config` over `translated`, which holds the engine's defaults and the common settings.
pub(crate) fn read_config(
    serve: &Serve,
    engine: &Engine,
    settings: &mut Settings,
    translated: &Value,
) -> Result<Option<Value>, InputError> {
    if engine.config_flag.is_none() {
        if serve.config.is_empty() || engine.simulated {
            return Ok(None);
        }
        let message = format!("{} takes no config file", engine.name);
        return Err(InputError::new("serve.config", message).hint("use serve.args"));
    }
    for (key, value) in &serve.config {
        check_allowed(engine, key).map_err(|error| error.below(&["serve", "config", key]))?;
        settings.check_config_key(engine, key, value)?;
    }
    let mut config = translated.clone();
    merge_patch(&mut config, &serve.config.clone().into());
    for (name, translation) in &engine.settings {
        let Some(key) = &translation.config else { continue };
        let pointer = format!("/{}", key.replace('.', "/"));
        if translated.pointer(&pointer).is_some_and(|old| Some(old) != config.pointer(&pointer)) {
            let reason = format!("serve.config.{key} replaces serve.{name}");
            settings.changed.insert(format!("serve.{name}"), reason);
        }
    }
    Ok(Some(config).filter(|config| config.as_object().is_some_and(|keys| !keys.is_empty())))
}
