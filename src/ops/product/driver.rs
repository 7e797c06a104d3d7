//! Whole products, on all threads.
//!
//! ```text
//! for each item of the batch, each row and each column:
//!     out[row, column] = alpha * (sum over k of a[row, k] * b[k, column]) + beta * addend[row, column]
//! ```
//!
//! - A thread packs a block of the right factor into panels, and passes strips of the left factor
//!   over it. Nothing is kept from one call to the next.
//! - The sums are in float32, and the addend joins them last, so that it is rounded once. They lie in the result itself if that suits the
//!   microkernel, and otherwise each strip of them is copied there while it is in cache.
//! - [`plan`](crate::plan) chooses which factor is which, and the sizes of blocks and tasks.

use std::ops::Range;

use crate::ahead::{Ahead, Region};
use crate::block::{Block, Factor, add_scaled, lanes, panels, rows_ahead};
use crate::pack::{copy, copy_pairs};
use crate::parts::{Parts, sum_of_parts};
use crate::plan::{Blocking, Tasks, is_better_transposed};
use crate::strided::{Buffer, Input, Output, chunks};
use symsum_base::runtime::context::Context;
use symsum_base::runtime::cost::Cost;
use symsum_base::runtime::executor::joined;
use symsum_base::runtime::workspace::Workspace;
use symsum_base::simd::SimdLevel;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::{Result, ensure};
use symsum_base::tensor::view::{View, ViewMut};

/// Where the right factor's rows are contiguous, this many are packed into all the panels before the
/// next. Memory is then read along whole rows.
const ROWS_AT_ONCE: usize = 32;

/// What is added to a product, once that has been multiplied by `alpha`.
#[derive(Clone, Copy)]
pub struct Addend<'a> {
    /// It broadcasts to the result.
    pub values: &'a View<'a>,
    /// What it is multiplied by.
    pub beta: f32,
}

/// Checks that `out = a @ b + addend` makes sense for batches of matrices, none of them empty.
pub(crate) fn check_shapes(a: &View, b: &View, addend: Option<Addend>, out: &View) -> Result<()> {
    let are_batches = [a, b].iter().all(|x| x.sizes().len() == 3 && !x.is_empty());
    ensure!(are_batches, "they are not two batches of matrices, or one is empty");
    let sizes = [a.sizes()[0], a.sizes()[1], b.sizes()[2]];
    b.expect_dtype("b", a.dtype())?;
    b.expect_shape("b", &[sizes[0], a.sizes()[2], sizes[2]])?;
    out.expect_shape("out", &sizes)?;
    addend.map_or(Ok(()), |addend| {
        addend.values.expect_dtype("addend", a.dtype())?;
        addend.values.expect_broadcast("addend", &sizes)
    })
}

/// `out = alpha * a @ b + addend`, for batches of matrices. All are `F32`, `F16` or `Bf16`, and are
/// summed in float32. Or else the factors are `I8` and `out` is `I32`, with no `alpha` or addend.
pub fn product(
    context: &Context,
    [a, b]: [&View; 2],
    alpha: f32,
    addend: Option<Addend>,
    out: &mut ViewMut,
) -> Result<()> {
    check_shapes(a, b, addend, out.as_view())?;
    let dtype = a.dtype();
    let of_integers = dtype == DType::I8 && alpha == 1.0 && addend.is_none();
    a.expect_kind("a", of_integers || dtype == DType::F32 || dtype.is_half(), "float32 or a half")?;
    out.as_view().expect_dtype("out", if of_integers { DType::I32 } else { dtype })?;

    let level = context.simd;
    let beta = addend.map_or(1.0, |addend| addend.beta);
    let expanded = addend.map(|addend| addend.values.expand(out.as_view().sizes())).transpose()?;
    let (a, b) = (Input::<3>::of(a), Input::<3>::of(b));
    let strides = [1, 2].map(|axis| out.as_view().strides()[axis]);
    let is_transposed = is_better_transposed(level, a.axes([1, 2]), b.axes([1, 2]), strides);
    // The axes of one matrix of a batch, as the microkernel will see it.
    let matrix = if is_transposed { [2, 1] } else { [1, 2] };
    let (left, right) = if is_transposed { (b, a) } else { (a, b) };
    let ([rows, depth], batch) = (left.axes(matrix).sizes, a.sizes[0]);
    let mut tasks = Tasks::new(level, batch, [rows, right.axes(matrix).sizes[1]], depth);
    if of_integers {
        // Parts are added up as floats.
        (tasks.parts, tasks.part_depth) = (1, depth);
    }
    let count = tasks.parts * batch * tasks.pieces * tasks.slices;
    let terms = depth.min(tasks.part_depth);
    let results = out.as_view().len() * tasks.parts / count;
    let cost =
        Cost::of_multiply_adds(results * terms, size_of::<f32>()) + Cost::of_bytes(4 * results);
    let run = |outs: Parts<3>| {
        context.run(count, cost, &|numbers| {
            let mut workspace = Workspace::default();
            for (number, slices) in joined(numbers, tasks.slices, tasks.slices) {
                let [rows, columns] = tasks.place(number % tasks.pieces, slices);
                let (part, item) = (number / tasks.pieces / batch, number / tasks.pieces % batch);
                let terms = part * terms..depth.min((part + 1) * terms);
                let addend = expanded.as_ref().filter(|_| part == 0).map(Input::<3>::of);
                let share = Share {
                    level,
                    left: left
                        .at(0, item)
                        .axes(matrix)
                        .narrow(0, rows.clone())
                        .narrow(1, terms.clone()),
                    right: right
                        .at(0, item)
                        .axes(matrix)
                        .narrow(0, terms)
                        .narrow(1, columns.clone()),
                    alpha,
                    addend: addend.map(|all| {
                        all.at(0, item)
                            .axes(matrix)
                            .narrow(0, rows.clone())
                            .narrow(1, columns.clone())
                    }),
                    beta,
                    out: outs.get(part).at(0, item).axes(matrix).narrow(0, rows).narrow(1, columns),
                };
                share.run(&mut workspace);
            }
        });
    };
    // SAFETY: each task writes its own rows and columns, of its own item and part.
    unsafe { sum_of_parts(context, tasks.parts, out, run) }
}

/// The piece of a product that one thread works out.
struct Share<'a> {
    level: SimdLevel,
    left: Input<'a, 2>,
    right: Input<'a, 2>,
    alpha: f32,
    addend: Option<Input<'a, 2>>,
    beta: f32,
    out: Output<'a, 2>,
}

impl Share<'_> {
    fn of_integers(&self) -> bool {
        self.left.dtype == DType::I8
    }

    /// How many terms are packed in the place of one float.
    fn packing(&self) -> usize {
        if self.of_integers() { 2 } else { 1 }
    }

    fn run(&self, workspace: &mut Workspace) {
        let [rows, columns] = self.out.sizes;
        let depth = self.left.sizes[1];
        let packing = self.packing();
        let Blocking { mc, nc, kc, strip } = Blocking::new(
            self.level,
            self.out.sizes,
            depth.div_ceil(packing),
            self.left.strides[0] < self.left.strides[1],
        );
        // If one block has all the terms, the strips take turns in the same sums.
        let sums_rows = if depth <= kc * packing { strip } else { mc };
        let memory: &mut [f32] = workspace.reserve((kc + sums_rows) * nc + strip * kc.max(nc));
        let (right, memory) = memory.split_at_mut(kc * nc);
        let (sums, spare) = memory.split_at_mut(sums_rows * nc);

        for columns in chunks(0..columns, nc) {
            for block in chunks(0..rows, mc) {
                for terms in chunks(0..depth, kc * packing) {
                    self.pack_right(terms.clone(), columns.clone(), right);
                    for rows in chunks(block.clone(), strip) {
                        let first = (rows.start - block.start) % sums_rows * nc;
                        let sums = &mut sums[first..][..rows.len() * nc];
                        // The last strip fetches the next block of the right factor.
                        let next = match terms.end < depth {
                            _ if rows.end < block.end => None,
                            true => Some((terms.end, columns.start)),
                            false => Some((0, columns.end)),
                        };
                        let next = next.map(|(term, column)| {
                            let right = self.right.narrow(0, term..depth.min(term + kc * packing));
                            Region::of(right.narrow(1, column..self.out.sizes[1].min(column + nc)))
                        });
                        let place = [rows, terms.clone(), columns.clone()];
                        let ahead = self.ahead(place.clone(), next);
                        self.strip(place, &ahead, right, sums, spare);
                    }
                }
            }
        }
    }

    /// The place of each panel of a packed block, with its columns.
    fn panels<'b>(
        &self,
        packed: &'b mut [f32],
        terms: usize,
        columns: usize,
    ) -> impl Iterator<Item = (Range<usize>, Buffer<'b, 2>)> + Clone + use<'b> {
        let depth = terms.div_ceil(self.packing());
        let lanes = lanes(self.level);
        let all = Buffer::new(packed, [columns], [depth]);
        panels(self.level, columns).map(move |panel| {
            let (width, pitch) = (panel.len(), panel.len().next_multiple_of(lanes));
            (panel.clone(), all.narrow(0, panel).laid_out([depth, width], [pitch, 1]))
        })
    }

    fn pack_right(&self, terms: Range<usize>, columns: Range<usize>, packed: &mut [f32]) {
        let from = self.right.narrow(0, terms).narrow(1, columns);
        let [depth, columns] = from.sizes;
        let panels = self.panels(packed, depth, columns);
        for (_, last) in panels.clone().filter(|(_, panel)| panel.sizes[1] < panel.strides[0]) {
            last.spans().1.part(0, last.sizes[0] * last.strides[0]).fill(0.0);
        }
        if self.of_integers() {
            for (columns, to) in panels {
                copy_pairs(self.level, from.narrow(1, columns).transposed(), to.transposed());
            }
            return;
        }
        let is_along_rows = from.strides[1] == 1 && panels.clone().count() > 1;
        for terms in chunks(0..depth, if is_along_rows { ROWS_AT_ONCE } else { depth }) {
            for (columns, to) in panels.clone() {
                let from = from.narrow(0, terms.clone()).narrow(1, columns);
                copy(self.level, from, to.narrow(0, terms.clone()));
            }
        }
    }

    /// What to fetch during a strip: later rows of the left factor, the next strip's place in the result
    /// if that will be written, and `more`.
    fn ahead(&self, [rows, terms, columns]: [Range<usize>; 3], more: Option<Region>) -> Ahead {
        let [end, depth] = self.left.sizes;
        let sizes = [rows.len(), terms.len().div_ceil(self.packing()), columns.len()];
        let later =
            rows_ahead(self.level, &rows, end, columns.len(), !Factor::is_in_place(self.left));
        let next = self.out.narrow(0, rows.end..end.min(rows.end + rows.len())).narrow(1, columns);
        let out = (terms.end == depth).then(|| Region::of(next));
        let left = Region::of(self.left.narrow(0, later).narrow(1, terms));
        Ahead::during(self.level, sizes, [Some(left), out, more])
    }

    /// Adds some `terms` to the `sums` of a strip of the result.
    fn strip(
        &self,
        [rows, terms, columns]: [Range<usize>; 3],
        ahead: &Ahead,
        right: &mut [f32],
        sums: &mut [f32],
        spare: &mut [f32],
    ) {
        let level = self.level;
        let sizes = [rows.len(), columns.len()];
        let strides = [sums.len() / rows.len(), 1];
        let mut out = self.out.narrow(0, rows.clone()).narrow(1, columns.clone());
        if self.of_integers() {
            // Their bits are only moved.
            out.dtype = DType::F32;
        }
        // SAFETY: the sums are first written by a product that does not add.
        let in_place = unsafe { out.as_sums(lanes(level)) };
        let sums = in_place.unwrap_or(Buffer::new(sums, sizes, strides));
        let adds = terms.start > 0;
        let strip = self.left.narrow(0, rows.clone()).narrow(1, terms.clone());
        let left = if self.of_integers() {
            let pairs = terms.len().div_ceil(2);
            let packed = Buffer::new(spare, [rows.len(), pairs], [pairs, 1]);
            copy_pairs(level, strip, packed);
            Factor::of(packed)
        } else {
            Factor::left(level, &strip, spare)
        };
        for (columns, panel) in self.panels(right, terms.len(), columns.len()) {
            let plain = Block::with_left(left, panel, sums.narrow(1, columns));
            let block = Block { scale: self.alpha, adds, ahead: Some(ahead), ..plain };
            if self.of_integers() { block.multiply_pairs(level) } else { block.multiply(level) }
        }
        if terms.end < self.left.sizes[1] {
            return;
        }
        if let Some(addend) = self.addend {
            // A bias is the same in every row, and is then packed only once.
            let from = addend.narrow(0, rows).narrow(1, columns);
            let from = if from.strides[0] == 0 { from.at(0, 0) } else { from };
            if sizes[1] < strides[0] {
                spare[..from.sizes[0] * strides[0]].fill(0.0);
            }
            let packed = Buffer::new(spare, from.sizes, strides);
            copy(level, from, packed);
            let terms = if from.sizes[0] == 1 { packed.repeated(0, sizes[0]) } else { packed };
            add_scaled(level, terms, self.beta, sums);
        }
        if in_place.is_none() {
            copy(level, sums, out);
        }
    }
}
