//! A network's convolutions and their gradients, against their sums written out.

use fastrand::Rng;
use symsum::{bf16, f16};
use symsum_convolution::{Settings, Winograd, convolve, convolve_transposed, weight_gradient};

use super::verdicts::{Expected, Ranges, check_verdict, fractions, pick, spoil};
use crate::support::{Number, Tensor};

/// The most multiply-adds of a pass, and the most elements in the three tensors together.
const MOST_TERMS: usize = 500_000;
const MOST_ELEMENTS: usize = 150_000;
/// What each term may add to the error of a sum. Every factor is at most 1, and this covers both
/// Winograd's transforms and a depthwise gradient's 784 additions in a row.
const SLACK: f64 = 2e-5;

/// The items; the inputs and outputs of a group; and the rows and columns of the output.
const SHAPES: [Ranges<5>; 11] = [
    // Tiles, vectors and registers have every remainder.
    [1..=3, 1..=20, 1..=20, 1..=12, 1..=12],
    [1..=2, 1..=4, 1..=14, 1..=9, 1..=40],
    // There are several blocks of inputs, of outputs, or of both.
    [1..=2, 130..=2000, 1..=8, 1..=3, 1..=3],
    [1..=2, 1..=20, 100..=600, 1..=3, 1..=3],
    [1..=1, 175..=230, 49..=60, 1..=2, 1..=2],
    [1..=2, 16..=80, 16..=80, 2..=8, 2..=8],
    // Patches are some rows of an image, part of a long row, or several images.
    [1..=2, 1..=3, 1..=3, 20..=70, 20..=70],
    [1..=1, 1..=3, 1..=3, 1..=3, 130..=1200],
    [20..=200, 1..=5, 1..=5, 1..=5, 1..=5],
    // There are several patches, and several sets of channels in each.
    [1..=2, 17..=36, 1..=3, 15..=40, 15..=40],
    [1..=1, 1..=2, 65..=80, 20..=24, 20..=24],
];

pub fn direct_convolutions(rng: &mut Rng) {
    check_a_layer(rng, |rng, sizes| {
        let taps = twice(rng, &[1, 2, 3, 3, 3, 4, 5, 7]);
        let settings = Settings { groups: pick(rng, &[1, 1, 2, 3]), ..any_settings(rng, taps) };
        Layer::new(rng, sizes, taps, settings)
    });
}

pub fn pointwise_convolutions(rng: &mut Rng) {
    check_a_layer(rng, |rng, sizes| {
        let plain = plain_settings([0; 2]);
        let settings = if rng.bool() { plain } else { any_settings(rng, [1; 2]) };
        let groups = pick(rng, &[1, 1, 2, 3]);
        Layer::new(rng, sizes, [1; 2], Settings { groups, ..settings })
    });
}

pub fn depthwise_convolutions(rng: &mut Rng) {
    check_a_layer(rng, |rng, [items, inputs, outputs, rows, columns]| {
        let taps = twice(rng, &[1, 2, 3, 3, 3, 4, 5, 7]);
        let settings = Settings { groups: inputs.max(outputs), ..any_settings(rng, taps) };
        Layer::new(rng, [items, 1, 1, rows, columns], taps, settings)
    });
}

pub fn winograd_convolutions(rng: &mut Rng) {
    check_a_layer(rng, |rng, sizes| {
        let forced = Winograd::WithSide(pick(rng, &[2, 4]));
        let winograd = if rng.u8(..6) == 0 { Winograd::WhereItPays } else { forced };
        let settings = Settings { winograd, ..plain_settings(twice(rng, &[0, 1, 1, 2, 3])) };
        if rng.u8(..6) > 0 {
            return Layer::new(rng, sizes, [3; 2], settings);
        }
        // Some phases of its transpose have 3 × 3 taps.
        let taps = twice(rng, &[5, 6]);
        Layer::new(rng, sizes, taps, Settings { stride: [2; 2], ..settings })
    });
}

/// A choice for the height, and one for the width.
fn twice(rng: &mut Rng, choices: &[usize]) -> [usize; 2] {
    [pick(rng, choices), pick(rng, choices)]
}

fn plain_settings(padding: [usize; 2]) -> Settings {
    Settings { stride: [1; 2], padding, dilation: [1; 2], groups: 1, winograd: Winograd::Never }
}

/// A stride may leave phases that no tap reaches, and the padding may be wider than the filter.
fn any_settings(rng: &mut Rng, taps: [usize; 2]) -> Settings {
    let (stride, dilation) = (twice(rng, &[1, 1, 1, 2, 2, 3, 4]), twice(rng, &[1, 1, 1, 2, 3]));
    let padding = [0, 1].map(|axis| {
        let reach = (taps[axis] - 1) * dilation[axis];
        let any = rng.usize(..=reach + 2);
        pick(rng, &[0, reach / 2, any])
    });
    Settings { stride, dilation, ..plain_settings(padding) }
}

/// The sizes of a convolution's input, weights and output.
#[derive(Clone, Copy, Debug)]
struct Layer {
    x: [usize; 4],
    weights: [usize; 4],
    y: [usize; 4],
    settings: Settings,
}

impl Layer {
    fn new(rng: &mut Rng, sizes: [usize; 5], taps: [usize; 2], settings: Settings) -> Self {
        let [items, inputs, outputs, pixels @ ..] = sizes;
        let Settings { stride, padding, dilation, groups, .. } = settings;
        let [height, width] = [0, 1].map(|axis| {
            let read = (pixels[axis] - 1) * stride[axis] + (taps[axis] - 1) * dilation[axis] + 1;
            (read + rng.usize(..stride[axis])).saturating_sub(2 * padding[axis]).max(1)
        });
        Self {
            x: [items, groups * inputs, height, width],
            weights: [groups * outputs, inputs, taps[0], taps[1]],
            y: [items, groups * outputs, pixels[0], pixels[1]],
            settings,
        }
    }

    fn is_quick(&self) -> bool {
        let [x, weights, y] = [self.x, self.weights, self.y].map(|sizes| product(&sizes));
        y * product(&self.weights[1..]) <= MOST_TERMS && x + weights + y <= MOST_ELEMENTS
    }

    /// Calls `visit` with the row-major places, in the input, the weights and the output, of every
    /// term that does not fall on the padding.
    fn each_term(&self, mut visit: impl FnMut([usize; 3])) {
        let Self { x, weights, y, settings } = *self;
        let [down, across] = [0, 1].map(|axis| {
            let mut terms = Vec::new();
            for output in 0..y[2 + axis] {
                for tap in 0..weights[2 + axis] {
                    let padded = output * settings.stride[axis] + tap * settings.dilation[axis];
                    let input = padded.wrapping_sub(settings.padding[axis]);
                    if input < x[2 + axis] {
                        terms.push([input, tap, output]);
                    }
                }
            }
            terms
        });
        for item in 0..x[0] {
            for output in 0..y[1] {
                let group = output / (y[1] / settings.groups);
                for input in 0..weights[1] {
                    let image = item * x[1] + group * weights[1] + input;
                    let (filter, result) = (output * weights[1] + input, item * y[1] + output);
                    for row in &down {
                        for column in &across {
                            visit([
                                (image * x[2] + row[0]) * x[3] + column[0],
                                (filter * weights[2] + row[1]) * weights[3] + column[1],
                                (result * y[2] + row[2]) * y[3] + column[2],
                            ]);
                        }
                    }
                }
            }
        }
    }
}

fn product(sizes: &[usize]) -> usize {
    sizes.iter().product()
}

/// Checks the first quick layer that `make` gives, from sizes of one of the [`SHAPES`].
fn check_a_layer(rng: &mut Rng, make: fn(&mut Rng, [usize; 5]) -> Layer) {
    let ranges = pick(rng, &SHAPES);
    let layer = loop {
        let sizes = ranges.clone().map(|range| rng.usize(range));
        let layer = make(rng, sizes);
        if layer.is_quick() {
            break layer;
        }
    };
    [passes::<f32>, passes::<f32>, passes::<f16>, passes::<bf16>][rng.usize(..4)](rng, layer);
}

/// Each pass makes a tensor like one of the three from the other two.
fn passes<T: Number>(rng: &mut Rng, layer: Layer) {
    let settings = layer.settings;
    let mut tensors = [layer.x, layer.weights, layer.y].map(|sizes| fractions::<T>(rng, &sizes));
    let spoiled = (rng.u8(..5) == 0).then(|| rng.usize(..3));
    if let Some(at) = spoiled {
        spoil(rng, &mut tensors[at]);
    }
    let is_clean_without = |unread: usize| spoiled.is_none_or(|at| at == unread);

    let filters = layer.y[1] / settings.groups;
    let (x_bias, mut like_x) = biased::<T>(rng, layer.x, filters * product(&layer.weights[2..]));
    let (y_bias, mut like_y) = biased::<T>(rng, layer.y, product(&layer.weights[1..]));
    let pixels = product(&layer.y) / layer.y[1];
    let mut like_weights = Expected::zeros(rng, &layer.weights, SLACK * pixels as f64);
    let [x, weights, y] = tensors.each_ref().map(Tensor::values);
    layer.each_term(|[input, weight, output]| {
        like_y.values[output] += x[input] * weights[weight];
        like_x.values[input] += y[output] * weights[weight];
        like_weights.values[weight] += x[input] * y[output];
    });

    let strides = tensors.each_ref().map(|tensor| &tensor.strides);
    let case = |pass: &'static str| (pass, layer, strides);
    let [x, weights, y] = tensors.each_ref().map(Tensor::view);
    let [x_bias, y_bias] = [&x_bias, &y_bias].map(|bias| bias.as_ref().map(Tensor::view));
    check_verdict::<T, 1>(
        rng,
        [&like_y],
        is_clean_without(2),
        case("forward"),
        |context, [out]| convolve(context, [&x, &weights], y_bias.as_ref(), settings, out),
    );
    check_verdict::<T, 1>(rng, [&like_x], is_clean_without(0), case("input"), |context, [out]| {
        convolve_transposed(context, [&y, &weights], x_bias.as_ref(), settings, out)
    });
    let is_clean = is_clean_without(1);
    check_verdict::<T, 1>(rng, [&like_weights], is_clean, case("weights"), |context, [out]| {
        weight_gradient(context, [&x, &y], settings, out)
    });
}

/// A bias or none, and images that hold it and will have so many `terms` added to each pixel.
fn biased<T: Number>(
    rng: &mut Rng,
    sizes: [usize; 4],
    terms: usize,
) -> (Option<Tensor<T>>, Expected) {
    let bias = rng.bool().then(|| fractions::<T>(rng, &sizes[1..2]));
    let mut images = Expected::zeros(rng, &sizes, SLACK * terms as f64);
    if let Some(values) = bias.as_ref().map(Tensor::values) {
        for (at, image) in images.values.chunks_mut(product(&sizes[2..])).enumerate() {
            image.fill(values[at % sizes[1]]);
        }
    }
    (bias, images)
}
