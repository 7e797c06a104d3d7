//! The switch: torch's own CPU ops on these kernels.

use tch::TchError;

use super::{ffi, raised};

/// The settings of the switch. The default is on, for every op.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acceleration {
    /// Whether the switch is on.
    pub enabled: bool,
    /// Ops to leave alone, such as `sum`; and `memory`, to leave the memory pool out.
    pub skip: Vec<String>,
    /// Replaces every threshold of size.
    pub min_elements: Option<usize>,
    /// Whether to take only the ops whose results are torch's, bit for bit.
    pub exact: bool,
}

impl Default for Acceleration {
    fn default() -> Self {
        Self { enabled: true, skip: Vec::new(), min_elements: None, exact: false }
    }
}

/// Runs torch's own CPU ops on these kernels wherever they are faster. It acts at once, for the
/// whole process, and returns the settings that it replaces. An unknown name in `skip` is an error.
///
/// ```no_run
/// use symsum::torch::{Acceleration, accelerate};
///
/// let before = accelerate(Acceleration::default())?;
/// let indices = tch::Tensor::from_slice(&[0, 7, 0, 9]).nonzero();
/// accelerate(before)?;
/// # Ok::<(), tch::TchError>(())
/// ```
pub fn accelerate(settings: Acceleration) -> Result<Acceleration, TchError> {
    let Acceleration { mut enabled, mut skip, min_elements, mut exact } = settings;
    let mut least = min_elements.map_or(-1, |least| i64::try_from(least).unwrap_or(i64::MAX));
    ffi::swap_acceleration(&mut enabled, &mut skip, &mut least, &mut exact).map_err(raised)?;
    Ok(Acceleration { enabled, skip, min_elements: usize::try_from(least).ok(), exact })
}

/// Whether the switch is on. Fails only if an older symsum registered the operators first.
pub fn is_accelerated() -> Result<bool, TchError> {
    ffi::is_accelerated().map_err(raised)
}

/// Gives all of the memory pool's idle memory back to the system. Fails as [`is_accelerated`] does.
pub fn empty_cache() -> Result<(), TchError> {
    ffi::empty_cache().map_err(raised)
}

/// Each op under the switch, by the name that `skip` takes, with the number of calls that it has
/// taken so far. Fails as [`is_accelerated`] does.
pub fn calls_taken() -> Result<Vec<(String, i64)>, TchError> {
    let with_count = |name: String| ffi::calls_taken(&name).map(|calls| (name, calls));
    ffi::override_names()
        .and_then(|names| names.into_iter().map(with_count).collect())
        .map_err(raised)
}
