//! Tables as the core's sources, without copies.

use numpy::prelude::*;
use numpy::{PyArray1, PyArray2, PyReadonlyArray1, PyReadwriteArray1, PyUntypedArray};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList};
use whyfast_core::data::copy;
use whyfast_core::data::matrix::{Column, Layout, Number, Rows, Source, Sparse, ValueRange};

use crate::arrays::{PyMatrix, zeros};
use crate::errors::InputError;
use crate::job::PyJob;

type Array<'py> = Bound<'py, PyUntypedArray>;

/// What a source reads. Its slices point into the arrays that are stored with it.
enum Storage {
    Rows(Rows<'static>),
    Columns(Vec<Column<'static>>),
    Sparse(Box<Sparse<'static>>),
}

/// A view of a table's arrays.
#[pyclass(name = "Source", module = "whyfast._core.tables", frozen)]
pub struct PySource {
    storage: Storage,
    shape: [usize; 2],
    _arrays: KeepAlive,
}

impl PySource {
    /// All its rows.
    pub fn get(&self) -> Source<'_> {
        let layout = match &self.storage {
            Storage::Rows(rows) => Layout::Rows(*rows),
            Storage::Columns(columns) => Layout::Columns(columns),
            Storage::Sparse(sparse) => Layout::Sparse(sparse),
        };
        Source::new(layout, self.shape[0], self.shape[1])
    }
}

#[pymethods]
impl PySource {
    #[staticmethod]
    fn dense(array: Array<'_>) -> PyResult<Self> {
        let (mut kept, &[len, width @ (1..)]) = (KeepAlive::default(), array.shape()) else {
            return Err(InputError::new_err("Expected an array with at least one column."));
        };
        let plain = array.cast::<PyArray2<f64>>().ok().filter(|a| a.is_c_contiguous());
        let plain = plain.and_then(|a| a.try_readonly().ok());
        // SAFETY: the slice is stored beside `kept`, and is only lent for as long as both live.
        let storage = match plain.and_then(|values| unsafe { kept.floats(values) }) {
            Some(cells) => Storage::Rows(Rows::new(cells, width)),
            None => {
                // SAFETY: as above.
                let (first, across) = unsafe { kept.column(array) }?;
                let offset = |i: usize| first.first.wrapping_add_signed(i as isize * across);
                Storage::Columns((0..width).map(|i| Column { first: offset(i), ..first }).collect())
            }
        };
        Ok(Self { storage, shape: [len, width], _arrays: kept })
    }

    #[staticmethod]
    fn columns(columns: Vec<(Array<'_>, Option<PyReadonlyArray1<'_, f64>>)>) -> PyResult<Self> {
        let len = columns.first().map(|(array, _)| array.len());
        let Some(len) = len.filter(|&len| columns.iter().all(|(a, _)| a.shape() == [len])) else {
            return Err(InputError::new_err("Expected columns of one length."));
        };
        let (mut kept, shape) = (KeepAlive::default(), [len, columns.len()]);
        let read = |(array, lookup): (Array<'_>, Option<_>)| {
            let scattered = || InputError::new_err("Expected a contiguous list of values.");
            // SAFETY: the slices are stored beside `kept`, and only lent for as long as both live.
            let (lookup, column) =
                unsafe { (lookup.map(|values| kept.floats(values)), kept.column(array)) };
            Ok(Column {
                lookup: lookup.map(|values| values.ok_or_else(scattered)).transpose()?,
                ..column?.0
            })
        };
        let columns = columns.into_iter().map(read).collect::<PyResult<_>>()?;
        Ok(Self { storage: Storage::Columns(columns), shape, _arrays: kept })
    }

    #[staticmethod]
    fn sparse(parts: [Array<'_>; 3], shape: [usize; 2]) -> PyResult<Self> {
        let mut kept = KeepAlive::default();
        // SAFETY: the slices are stored beside `kept`, and only lent for as long as both live.
        let [values, columns, starts] = parts.map(|array| unsafe { kept.column(array) });
        let sparse = Sparse { starts: starts?.0, columns: columns?.0, values: values?.0 };
        Ok(Self { storage: Storage::Sparse(Box::new(sparse)), shape, _arrays: kept })
    }

    fn matrix<'py>(&self, py: Python<'py>, start: usize, stop: usize) -> PyResult<PyMatrix<'py>> {
        let rows = self.get().slice(start..stop.max(start));
        let matrix: PyMatrix<'py> = zeros(py, &[rows.len(), rows.width()])?;
        let mut writer = matrix.try_readwrite()?;
        let cells = writer.as_slice_mut()?;
        py.detach(|| rows.write(cells));
        Ok(matrix)
    }

    fn value_range(&self, py: Python<'_>, job: &PyJob) -> PyResult<ValueRange> {
        job.run(py, |job| Ok(self.get().value_range(job)))
    }
}

/// Copies one contiguous array of bytes into another of the same length.
#[pyfunction]
fn copy_bytes(
    py: Python<'_>,
    source: PyReadonlyArray1<'_, u8>,
    mut target: PyReadwriteArray1<'_, u8>,
    job: &PyJob,
) -> PyResult<()> {
    let (source, target) = (source.as_slice()?, target.as_slice_mut()?);
    job.run(py, |job| {
        copy::copy_bytes(source, target, job);
        Ok(())
    })
}

/// Keeps arrays alive for the slices that it hands out.
#[derive(Default)]
struct KeepAlive(Vec<Py<PyAny>>);

impl KeepAlive {
    /// An array's cells, if they are contiguous and aligned.
    ///
    /// # Safety
    ///
    /// The slice must not be read once `self` is dropped.
    unsafe fn floats<D: numpy::ndarray::Dimension>(
        &mut self,
        array: numpy::PyReadonlyArray<'_, f64, D>,
    ) -> Option<&'static [f64]> {
        let cells = std::ptr::from_ref(array.as_slice().ok()?);
        self.0.push(array.as_any().clone().unbind());
        // SAFETY: NumPy neither frees nor moves the memory of an array that is referred to.
        Some(unsafe { &*cells })
    }

    /// An array's first column, and the stride between columns.
    ///
    /// # Safety
    ///
    /// The column must not be read once `self` is dropped.
    unsafe fn column(&mut self, array: Array<'_>) -> PyResult<(Column<'static>, isize)> {
        let dtype = array.dtype();
        let number = match (dtype.kind(), dtype.itemsize(), dtype.is_native_byteorder()) {
            (b'f', 8, Some(true)) => Number::F64,
            (b'f', 4, Some(true)) => Number::F32,
            (b'i', 8, Some(true)) => Number::I64,
            (b'i', 4, Some(true)) => Number::I32,
            (b'i', 2, Some(true)) => Number::I16,
            (b'i', 1, _) => Number::I8,
            (b'u', 8, Some(true)) => Number::U64,
            (b'u', 4, Some(true)) => Number::U32,
            (b'u', 2, Some(true)) => Number::U16,
            (b'u' | b'b', 1, _) => Number::U8,
            _ => {
                let converted = array.call_method1("astype", ("float64",))?.cast_into()?;
                // SAFETY: the caller's promise covers the copy, which is kept in the same way.
                return unsafe { self.column(converted) };
            }
        };
        let (mut before, mut after) = (0, dtype.itemsize());
        for (&len, &step) in array.shape().iter().zip(array.strides()) {
            let reach = len.saturating_sub(1) * step.unsigned_abs();
            *if step < 0 { &mut before } else { &mut after } += reach;
        }
        let bytes = match array.is_empty() {
            true => &[][..],
            // SAFETY: these are the bytes from the array's lowest cell to its highest, and NumPy
            // neither frees nor moves the memory of an array that is referred to.
            false => unsafe {
                let data = (*array.as_array_ptr()).fields.data.cast::<u8>();
                std::slice::from_raw_parts(data.sub(before), before + after)
            },
        };
        let [stride, across] = [0, 1].map(|axis| array.strides().get(axis).copied().unwrap_or(0));
        self.0.push(array.into_any().unbind());
        Ok((Column { bytes, first: before, stride, number, lookup: None }, across))
    }
}

/// Each object's index among the distinct ones, and those in the order of their first appearance.
#[pyfunction]
fn factorize<'py>(
    objects: Bound<'py, PyList>,
) -> PyResult<(Bound<'py, PyArray1<i32>>, Bound<'py, PyList>)> {
    let (indices, mut codes) = (PyDict::new(objects.py()), Vec::with_capacity(objects.len()));
    // A column of labels mostly repeats a few objects, which their addresses identify.
    let mut recent = [(0, 0); 1024];
    for object in &objects {
        let address = object.as_ptr() as usize;
        let slot = &mut recent[((address >> 4) ^ (address >> 14)) % 1024];
        if slot.0 != address {
            let known = indices.get_item(&object)?.map(|code| code.extract()).transpose()?;
            *slot = (address, known.unwrap_or(indices.len() as i32));
            if known.is_none() {
                indices.set_item(&object, slot.1)?;
            }
        }
        codes.push(slot.1);
    }
    Ok((PyArray1::from_vec(objects.py(), codes), indices.keys()))
}

/// Tables as the core reads them.
#[pyo3::pymodule(submodule)]
pub mod tables {
    #[pymodule_export]
    use super::{PySource, copy_bytes, factorize};
}
