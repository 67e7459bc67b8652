//! Reads the JSON Schemas that step types derive from their Rust types.

use serde_json::{Map, Value, json};

/// Bounds a type that contains itself.
const DEPTH: usize = 16;

/// One part of a schema, with references followed.
#[derive(Clone, Copy)]
pub(super) struct Schema<'a> {
    root: &'a Value,
    own: &'a Value,
    /// What `own` refers to, or `own` again.
    target: &'a Value,
}

impl<'a> Schema<'a> {
    pub(super) fn new(root: &'a Value) -> Self {
        Self { root, own: root, target: root }.part(root)
    }

    fn part(self, own: &'a Value) -> Self {
        let follow =
            |schema: &&'a Value| self.root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?);
        let target = std::iter::successors(Some(own), follow).take(DEPTH).last().unwrap_or(own);
        Self { own, target, ..self }
    }

    /// The forms that a value may take: those under `anyOf` or `oneOf`, or just this one.
    pub(super) fn alternatives(self) -> Vec<Self> {
        match self.target["anyOf"].as_array().or(self.target["oneOf"].as_array()) {
            Some(forms) if self.properties().is_none() => {
                forms.iter().flat_map(|form| self.part(form).alternatives()).collect()
            }
            _ => vec![self],
        }
    }

    /// The JSON types that it allows. None are named if it allows anything.
    pub(super) fn types(self) -> Vec<&'a str> {
        match &self.target["type"] {
            Value::Array(names) => names.iter().filter_map(Value::as_str).collect(),
            name => name.as_str().into_iter().collect(),
        }
    }

    pub(super) fn is_untyped(self) -> bool {
        self.alternatives().iter().any(|form| form.types().is_empty())
    }

    /// The only texts that it allows, if it lists them.
    pub(super) fn choices(self) -> Vec<&'a str> {
        let listed = self.target["enum"].as_array().into_iter().flatten();
        listed.chain([&self.target["const"]]).filter_map(Value::as_str).collect()
    }

    pub(super) fn properties(self) -> Option<&'a Map<String, Value>> {
        self.target["properties"].as_object()
    }

    /// The key for what other tools call `name`.
    pub(super) fn key_also_called(self, name: &str) -> Option<&'a str> {
        let is_meant = |field: &Value| {
            field["x-also-called"].as_array().is_some_and(|names| names.contains(&name.into()))
        };
        self.properties()?.iter().find(|(_, field)| is_meant(field)).map(|(key, _)| key.as_str())
    }

    pub(super) fn required(self) -> impl Iterator<Item = &'a str> {
        self.target["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    /// The schema of a map's entry, or nothing if the key is not allowed.
    pub(super) fn entry(self, key: &str) -> Option<Self> {
        let by_pattern = || self.target["patternProperties"].as_object()?.values().next();
        let schema =
            self.properties().and_then(|properties| properties.get(key)).or_else(by_pattern);
        Some(self.part(schema.unwrap_or(&self.target["additionalProperties"])))
            .filter(|entry| *entry.own != false)
    }

    pub(super) fn item(self, position: usize) -> Self {
        self.part(self.target["prefixItems"].get(position).unwrap_or(&self.target["items"]))
    }

    /// Names what it allows, for an error.
    pub(super) fn describe(self) -> String {
        let mut names = indexmap::IndexSet::new();
        for name in self.alternatives().into_iter().flat_map(Self::types) {
            names.extend(match name {
                "string" => Some("text"),
                "integer" => Some("a whole number"),
                "number" => Some("a number"),
                "boolean" => Some("true or false"),
                "array" => Some("a list"),
                "object" => Some("a map"),
                _ => None,
            });
        }
        names.into_iter().collect::<Vec<_>>().join(" or ")
    }

    pub(super) fn example(self) -> Option<&'a Value> {
        self.own["examples"].get(0).or(self.target["examples"].get(0))
    }

    /// The emptiest value that it allows, other than null.
    pub(super) fn stand_in(self) -> Value {
        self.stand_in_within(DEPTH)
    }

    fn stand_in_within(self, depth: usize) -> Value {
        let forms = self.alternatives();
        let typed = forms
            .iter()
            .find_map(|form| Some((*form, form.types().into_iter().find(|name| *name != "null")?)));
        let Some((form, name)) = typed.filter(|_| depth > 0) else { return Value::Null };
        if let Some(example) = self.example().or(form.example()) {
            return example.clone();
        }
        match name {
            "string" if form.target["format"] == "date-time" => "1970-01-01T00:00:00Z".into(),
            "string" => form.choices().first().copied().unwrap_or_default().into(),
            "boolean" => false.into(),
            "array" => json!([]),
            "object" => form
                .required()
                .filter_map(|key| Some((key, form.entry(key)?.stand_in_within(depth - 1))))
                .collect(),
            _ => form.target["minimum"].as_u64().unwrap_or_default().max(1).into(),
        }
    }

    /// Whether some value that this allows could be given where `wanted` is expected.
    pub(super) fn fits(self, wanted: Schema) -> bool {
        let pairs = self
            .alternatives()
            .into_iter()
            .flat_map(|given| wanted.alternatives().into_iter().map(move |wanted| (given, wanted)));
        let is_scalar = |name: &str| !["array", "object", "null"].contains(&name);
        let form_fits = |(given, wanted): (Self, Schema)| {
            given.types().into_iter().any(|name| match name {
                "object" => {
                    wanted.types().contains(&name)
                        && wanted.required().all(|key| {
                            given.entry(key).is_some()
                                && given.properties().is_none_or(|own| own.contains_key(key))
                        })
                        && given.required().all(|key| wanted.entry(key).is_some())
                }
                "array" => wanted.types().contains(&name),
                _ => is_scalar(name) && wanted.types().into_iter().any(is_scalar),
            })
        };
        self.is_untyped() || wanted.is_untyped() || pairs.into_iter().any(form_fits)
    }

    /// As [`Self::fits`], for a list of what this allows.
    pub(super) fn fits_gathered(self, wanted: Schema) -> bool {
        wanted.is_untyped()
            || wanted
                .alternatives()
                .into_iter()
                .any(|form| form.types().contains(&"array") && self.fits(form.item(0)))
    }
}
