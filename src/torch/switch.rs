//! The switch: torch's own CPU ops on these kernels.

use tch::TchError;

use super::{ffi, raised};

/// The settings of the switch. The default is on, for every op.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acceleration {
    /// Whether the switch is on.
    pub enabled: bool,
    /// Ops to leave alone, such as `sum`.
    pub skip: Vec<String>,
    /// Replaces every threshold of size.
    pub min_elements: Option<usize>,
}

impl Default for Acceleration {
    fn default() -> Self {
        Self { enabled: true, skip: Vec::new(), min_elements: None }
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
    let Acceleration { mut enabled, mut skip, min_elements } = settings;
    let mut least = min_elements.map_or(-1, |least| i64::try_from(least).unwrap_or(i64::MAX));
    ffi::swap_acceleration(&mut enabled, &mut skip, &mut least).map_err(raised)?;
    Ok(Acceleration { enabled, skip, min_elements: usize::try_from(least).ok() })
}

/// Whether the switch is on. Fails only if an older symsum registered the operators first.
pub fn is_accelerated() -> Result<bool, TchError> {
    ffi::is_accelerated().map_err(raised)
}
