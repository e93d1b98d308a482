/// The parts of a native model as bytes, for a saved explainer.
#[pyo3::pymodule(submodule)]
pub mod storage {
    use pyo3::IntoPyObjectExt;
    use pyo3::prelude::*;
    use whyfast_core::storage::{from_bytes, to_bytes};

    use crate::combination::combination::PyStep;
    use crate::errors::{ModelError, raise};
    use crate::importers::importers::Ensemble;
    use crate::link::link::{PyHead, PyLink};

    /// Defines both functions from the name that files give each class.
    macro_rules! stored_classes {
        ($($kind:literal: $class:ident),*) => {
            fn dump_part(part: &Bound<'_, PyAny>) -> Option<(&'static str, Vec<u8>)> {
                $(if let Ok(part) = part.cast::<$class>() {
                    return Some(($kind, to_bytes(&part.get().0)));
                })*
                None
            }

            fn load_part(py: Python<'_>, kind: &str, bytes: &[u8]) -> PyResult<Py<PyAny>> {
                match kind {
                    $($kind => $class(from_bytes(bytes).map_err(raise)?).into_py_any(py),)*
                    _ => Err(ModelError::new_err(format!("'{kind}' is no part of a model"))),
                }
            }
        };
    }

    stored_classes!("link": PyLink, "head": PyHead, "step": PyStep, "trees": Ensemble);

    /// The kind and the bytes of an object of the core, or `None` for any other object.
    #[pyfunction]
    fn dump(part: &Bound<'_, PyAny>) -> Option<(&'static str, Vec<u8>)> {
        dump_part(part)
    }

    #[pyfunction]
    fn load(py: Python<'_>, kind: &str, bytes: &[u8]) -> PyResult<Py<PyAny>> {
        load_part(py, kind, bytes)
    }
}
