//! Bounds on input, each far above real use, so that a mistake is refused before it fills memory.

pub(crate) const FILE_BYTES: u64 = 8 << 20;
pub(crate) const NESTING: usize = 64;
/// Values in one file, with aliases expanded.
pub(crate) const VALUES: u64 = 1_000_000;
/// Text in one file, with aliases expanded.
pub(crate) const EXPANDED_BYTES: u64 = 32 << 20;
/// Presets that one preset applies through `extends`, counting repeats.
pub(crate) const LAYERS: usize = 1_000;
pub(crate) const TEMPLATE_BYTES: usize = 256 << 10;
/// One value that a template reads, as JSON.
pub(crate) const TEMPLATE_INPUT_BYTES: u64 = 16 << 20;
pub(crate) const TEMPLATE_OUTPUT_BYTES: usize = 4 << 20;
/// Turns of all loops in one rendering of a template.
pub(crate) const TEMPLATE_TURNS: usize = 100_000;
/// The size of all values that one rendering assigns.
pub(crate) const TEMPLATE_WORK_BYTES: usize = 16 << 20;
pub(crate) const CELLS: usize = 5_000;
pub(crate) const STEP_INSTANCES: usize = 50_000;
/// The merged configs of all cells together, as JSON.
pub(crate) const ALL_CONFIGS_BYTES: u64 = 32 << 20;
/// A report holds every cell's config, and a value takes far more memory there than in a file.
pub(crate) const ALL_CONFIGS_VALUES: u64 = 600_000;
pub(crate) const STEP_INPUT_BYTES: u64 = 16 << 20;
/// The inputs of all step instances together, as JSON.
pub(crate) const ALL_INPUTS_BYTES: u64 = 64 << 20;
pub(crate) const STEP_OUTPUT_BYTES: usize = 16 << 20;
