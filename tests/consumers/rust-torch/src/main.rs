//! A program that uses the `torch` feature on `tch` tensors.

use tch::{TchError, Tensor};

fn main() -> Result<(), TchError> {
    let x = Tensor::from_slice(&[1.0f32, -2.0, -3.0, 4.0]).set_requires_grad(true);
    let y = symsum::torch::symsum(&x, 0)?;
    y.dot(&Tensor::from_slice(&[0.0f32, 1.0, 2.0, 3.0])).backward();
    assert_eq!(Vec::<f32>::try_from(y)?, [-2.0, 0.0, 0.0, 2.0]);
    assert_eq!(Vec::<f32>::try_from(x.grad())?, [0.0, 3.0, 0.0, 3.0]);
    println!("Rust consumer with torch: ok");
    Ok(())
}
