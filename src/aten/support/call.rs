//! A call as each of an override's steps sees it: a [`Call`] to read, and then a [`Writer`].

use std::cell::Cell;

use smallvec::SmallVec;

use super::abi::{
    SYMSUM_SCRATCH, SymsumArgument, SymsumCall, SymsumKind, SymsumOperand, SymsumRehearsal,
};
use super::arguments::Arguments;
use super::{Declined, NEVER, Override, Plan, Planned, Tensor, Written, require};
use symsum_base::runtime::context::Context;
use symsum_base::tensor::dtype::DType;
use symsum_base::tensor::error::Result;
use symsum_base::tensor::layout;
use symsum_base::tensor::view::{View, ViewMut};
use symsum_random::SymsumTwister;
use symsum_selection::elementwise::copy;

/// What a plan sees. Nothing here can write to a tensor.
pub struct Call<'a> {
    raw: &'a SymsumCall,
    context: Context<'a>,
    /// What [`Self::at_least`] was told.
    elements: Cell<usize>,
    /// The override that the call is offered to.
    to: &'a Override,
}

impl<'a> Call<'a> {
    /// Plans and runs a call, unless it is declined.
    pub fn offer(raw: &SymsumCall, to: &Override) -> Result<Planned<()>> {
        let call = Call { raw, context: Context::new()?, elements: Cell::new(0), to };
        let run = match call.check_tensors().and_then(|()| (to.plan)(&call)) {
            Ok(run) => run,
            Err(declined) => return Ok(Err(declined)),
        };
        run(&Writer { raw, context: call.context(), made: Cell::new(0) }).map(Ok)
    }

    /// Declines what no override could take.
    fn check_tensors(&self) -> Planned<()> {
        let (arguments, outs) = self.raw.split();
        let all = || self.raw.all_arguments();
        require(all().all(|x| x.kind != SymsumKind::UnusualTensor), Declined::UnusualTensor)?;
        let outs = if self.to.checks_its_out { &[] } else { outs };
        require(outs.iter().all(|out| out.operand.dense), Declined::Output)?;
        for written in arguments.iter().take(self.raw.in_place.into()).chain(outs) {
            let shares = |x: &&SymsumArgument| x.operand.storage == written.operand.storage;
            require(all().filter(shares).count() == 1, Declined::Output)?;
        }
        // `torch.set_flush_denormal` sets one thread, so torch's result depends on which does what.
        require(!DType::F32.subnormals_are_zero(), Declined::Flushed)
    }

    /// The first few arguments, as a tuple. One that does not fit its type declines the call.
    #[inline]
    pub(crate) fn arguments<T: Arguments<'a>>(&self) -> Planned<T> {
        self.arguments_from(0)
    }

    /// The same, from the argument with this number on.
    #[inline]
    pub(crate) fn arguments_from<T: Arguments<'a>>(&self, first: usize) -> Planned<T> {
        T::read(self.raw.split().0.get(first..).unwrap_or_default())
    }

    /// Declines a call on no `elements`, or on fewer than the `least` on which the override ever
    /// wins. Every plan asks this first. A low threshold also needs [`Override::at_any_size`].
    pub(crate) fn at_least(&self, elements: usize, least: usize) -> Planned<()> {
        assert!(least >= self.to.floor, "a threshold of {least} needs `at_any_size`");
        self.elements.set(elements);
        let least = usize::try_from(self.raw.min_elements).unwrap_or(least);
        require(elements >= least.max(1), Declined::Small)?;
        self.wins_if((self.to.is_used)())
    }

    /// The same for the shape that some tensors broadcast to.
    pub(crate) fn broadcast_at_least<const N: usize>(
        &self,
        tensors: [&Tensor; N],
        least: usize,
    ) -> Planned<layout::Dims> {
        let sizes = layout::broadcast(&tensors.map(|x| x.sizes()))?;
        let elements = sizes.iter().try_fold(1isize, |len, &size| len.checked_mul(size as isize));
        self.at_least(elements.ok_or(Declined::Refused)? as usize, least)?;
        Ok(sizes)
    }

    /// Declines a call under a higher threshold, which its dtype or layout sets, unless the user has
    /// replaced all thresholds.
    pub(crate) fn wins_from(&self, threshold: impl FnOnce() -> usize) -> Planned<()> {
        let wins = self.raw.min_elements >= 0 || self.elements.get() >= threshold();
        require(wins, Declined::TorchIsFast)
    }

    /// The same where torch is as fast at any size, unless the call `suits` our kernel.
    pub(crate) fn wins_if(&self, suits: bool) -> Planned<()> {
        self.wins_from(|| if suits { 0 } else { NEVER })
    }

    /// The same for a kernel that also needs 32-byte vectors and a fused multiply-add.
    pub(crate) fn wins_with_avx2(&self, suits: bool) -> Planned<()> {
        self.wins_if(suits && self.context.simd.name().starts_with("avx"))
    }

    /// Whether the kernels use AVX-512.
    pub(crate) fn has_avx512(&self) -> bool {
        self.context.simd.name() == "avx512"
    }

    /// For an override that is [`sometimes exact`](Override::sometimes_exact): declines a call that
    /// is not, if only torch's bits will do.
    pub(crate) fn is_exact(&self, is_exact: bool) -> Planned<()> {
        require(is_exact || !self.raw.exact, Declined::NotExact)
    }

    /// Whether the user lets a convolution use Winograd's method.
    pub(crate) fn allows_winograd(&self) -> bool {
        self.raw.winograd
    }

    /// Whether torch would use oneDNN.
    pub(crate) fn has_onednn(&self) -> bool {
        self.raw.onednn
    }

    /// Whether the op writes to its first argument.
    pub(crate) fn is_in_place(&self) -> bool {
        self.raw.in_place
    }

    /// What torch's own kernel draws from `state`, which it moves on.
    pub(crate) fn rehearse(
        &self,
        draw: &SymsumRehearsal,
        state: &mut SymsumTwister,
    ) -> Result<Tensor<'a>> {
        self.raw.rehearse(draw, state)
    }

    /// The SIMD level and the threads, for a threshold or for a kernel that only reads.
    pub(crate) fn context(&self) -> Context<'a> {
        self.context.with_executor(self.raw.threads())
    }

    /// How many threads torch may use.
    pub(crate) fn thread_count(&self) -> u32 {
        self.raw.thread_count
    }

    /// Whether that is more than one.
    pub(crate) fn has_threads(&self) -> bool {
        self.thread_count() > 1
    }

    /// Torch's major and minor version.
    pub(crate) fn torch_version(&self) -> [u32; 2] {
        self.raw.version
    }

    /// The dtype in which integers meet a Python float.
    pub(crate) fn default_dtype(&self) -> Planned<DType> {
        DType::from_code(self.raw.default_dtype).ok_or(Declined::DType)
    }

    /// The dtype in which two tensors meet.
    pub(crate) fn promote(&self, a: &Tensor, b: &Tensor) -> Planned<DType> {
        let alike = (a.dtype() == b.dtype()).then_some(a.dtype());
        alike.or_else(|| self.raw.promote(a, b)).ok_or(Declined::DType)
    }

    /// Whether no `out=` has any element.
    pub(crate) fn outs_are_empty(&self) -> bool {
        self.raw.split().1.iter().all(|out| out.tensor().is_some_and(|out| out.is_empty()))
    }

    /// The `out=`, if the call has one, for an override that [checks it](Override::with_any_out).
    pub(crate) fn out(&self) -> Planned<Option<Written<'a>>> {
        self.raw
            .split()
            .1
            .first()
            .map(|out| out.claim_to_write().ok_or(Declined::DType))
            .transpose()
    }

    /// The dtype of the first `out=`, if the call has one and the kernels have its dtype.
    pub(crate) fn out_dtype(&self) -> Option<DType> {
        DType::from_code(self.raw.split().1.first()?.operand.tensor.dtype)
    }

    /// Ends a plan, with the dtypes of the op's results and the step that will write them.
    pub(crate) fn then(
        &self,
        dtypes: &[DType],
        run: impl FnOnce(&Writer<'a>) -> Result<()> + 'a,
    ) -> Plan<'a> {
        let (arguments, outs) = self.raw.split();
        let out_dtypes = outs.iter().map(|out| DType::from_code(out.operand.tensor.dtype));
        let outs_fit = out_dtypes.zip(dtypes).all(|(out, &result)| out == Some(result));
        require(outs_fit || self.to.checks_its_out, Declined::DType)?;
        // Two storages can share memory, as when both come from one NumPy array.
        for written in arguments.iter().take(self.raw.in_place.into()).chain(outs) {
            let is_free = |x: Tensor| x.is_writable() && !self.raw.reads_memory_of(&x);
            require(written.tensor().is_some_and(is_free), Declined::Output)?;
        }
        Ok(Box::new(run))
    }
}

/// An input of an elementwise op. Torch's iterator chooses the layout of the result from these.
pub(crate) enum Operand<'a> {
    Tensor(&'a Tensor<'a>),
    /// Only sizes, row-major.
    Sizes(&'a [usize]),
    /// Only sizes and strides.
    Strided {
        sizes: &'a [usize],
        strides: &'a [usize],
    },
}

/// What a run sees. Results are numbered as the op returns them. Each is a new tensor, or the call's
/// `out=`, resized as by torch, warning included. It must be written in full.
pub(crate) struct Writer<'a> {
    raw: &'a SymsumCall,
    pub context: Context<'a>,
    /// A bit for each result that has been handed out.
    made: Cell<u8>,
}

impl<'a> Writer<'a> {
    /// To make a result again would free it, or alias it, while its first view lives.
    fn claim(&self, number: usize) -> usize {
        let is_new = self.made.replace(self.made.get() | 1 << number) >> number & 1 == 0;
        assert!(is_new || number == SYMSUM_SCRATCH, "result {number} is made twice");
        number
    }

    /// A result, which is row-major unless it is an `out=` of these sizes.
    pub fn result(&self, number: usize, dtype: DType, sizes: &[usize]) -> Result<ViewMut<'a>> {
        self.raw.allocate(self.claim(number), dtype, sizes, None)
    }

    /// The same with other strides.
    pub fn strided_result(
        &self,
        number: usize,
        dtype: DType,
        sizes: &[usize],
        strides: &[usize],
    ) -> Result<ViewMut<'a>> {
        self.raw.allocate(self.claim(number), dtype, sizes, Some(strides))
    }

    /// The one result of an elementwise op, laid out by torch's own iterator.
    pub fn elementwise_result(&self, dtype: DType, inputs: &[Operand]) -> Result<ViewMut<'a>> {
        self.result_like(0, dtype, inputs)
    }

    /// The same for any result.
    pub fn result_like(
        &self,
        number: usize,
        dtype: DType,
        inputs: &[Operand],
    ) -> Result<ViewMut<'a>> {
        let operand = |input: &Operand| match *input {
            Operand::Tensor(x) => x.operand(),
            Operand::Sizes(sizes) => SymsumOperand::outline(sizes, None),
            Operand::Strided { sizes, strides } => SymsumOperand::outline(sizes, Some(strides)),
        };
        self.raw.allocate_for(
            self.claim(number),
            dtype,
            &inputs.iter().map(operand).collect::<SmallVec<[_; 3]>>(),
        )
    }

    /// What to write to, for an argument that the op changes. The plan has checked that it
    /// [`is_writable`](View::is_writable), unless it is the first of an op that works in place.
    pub fn in_place(&self, x: Written) -> Result<ViewMut<'a>> {
        assert!(!self.raw.reads_memory_of(x.tensor()), "an input overlaps what is written");
        self.raw.writable(x)
    }

    /// Row-major working memory.
    pub fn scratch(&self, dtype: DType, sizes: &[usize]) -> Result<ViewMut<'a>> {
        self.result(SYMSUM_SCRATCH, dtype, sizes)
    }

    /// `x`, or a row-major copy of it if it has another layout.
    pub fn contiguous(&self, x: &View<'a>) -> Result<View<'a>> {
        if x.is_contiguous() { Ok(x.clone()) } else { self.copy(x) }
    }

    /// A row-major copy of `x`.
    pub fn copy(&self, x: &View) -> Result<View<'a>> {
        let mut packed = self.scratch(x.dtype(), x.sizes())?;
        copy(&self.context, x, &mut packed)?;
        Ok(packed.into_view())
    }

    /// `x` in a dtype, converted by torch if it has another.
    pub fn convert(&self, x: Tensor<'a>, dtype: DType) -> Result<Tensor<'a>> {
        if x.dtype() == dtype { Ok(x) } else { self.raw.convert(&x, dtype) }
    }

    /// Whether each element of `x` is not zero, as a new tensor whose axes lie in the same order.
    pub fn to_bools(&self, x: &View) -> Result<View<'a>> {
        let order = layout::memory_order(x.sizes(), x.strides());
        let strides = layout::packed(x.sizes(), order.into_iter());
        let mut bools = self.strided_result(SYMSUM_SCRATCH, DType::Bool, x.sizes(), &strides)?;
        copy(&self.context, x, &mut bools)?;
        Ok(bools.into_view())
    }

    /// `x` as torch's indexing would move it. A bool may hold any byte, and indexing makes it 0 or 1.
    pub fn as_indexed(&self, x: &View<'a>) -> Result<View<'a>> {
        if x.dtype() == DType::Bool { self.to_bools(x) } else { Ok(x.clone()) }
    }

    /// Has torch's kernel make the results instead. It is for an op that has written to none of its
    /// arguments, and finds in its results that only torch's order of work gives torch's answer.
    pub fn use_torchs_kernel(&self) -> Result<()> {
        self.raw.run_kernel()
    }

    /// Has torch's `topk` write the rows with some `numbers`, from those of the matrix `x`.
    pub fn use_torchs_topk(
        &self,
        x: &View,
        numbers: &View,
        largest: bool,
        values: &mut ViewMut,
        indices: &mut ViewMut,
    ) -> Result<()> {
        self.raw.top_of_rows(x, numbers, largest, values, indices)
    }

    /// Lends the state of the call's generator, which is locked meanwhile.
    pub fn with_generator(
        &self,
        draw: impl FnOnce(&mut SymsumTwister) -> Result<()>,
    ) -> Result<()> {
        self.raw.with_generator(draw)
    }
}
