// Runs ops from C++ through generated wrappers: a dense layer, and the two best of its classes.
//
//   headrace build c-api -o build
//   headrace build wrappers --allow MatMul,BiasAdd,Softmax,TopKV2 -o build/ops.h
//   c++ examples/wrappers.cc -I build -I build/include -L build/lib -ltensorflow -Wl,-rpath,$PWD/build/lib -o build/best
//   build/best

#include <cstdio>

#include "ops.h"

using headrace::Tensor;
namespace ops = headrace::ops;

int main() {
  headrace::Context context;
  Tensor x = Tensor::From<float>({1, 2}, {1, 2});
  Tensor weights = Tensor::From<float>({1, 0, 0, 1, 1, 1}, {3, 2});
  Tensor bias = Tensor::From<float>({0.5f, 0, -2});

  Tensor product = ops::MatMul(context, x, weights, /*transpose_a=*/false, /*transpose_b=*/true);
  Tensor scores = ops::Softmax(context, ops::BiasAdd(context, product, bias));
  ops::TopKV2Outputs best = ops::TopKV2(context, scores, Tensor::Scalar<int32_t>(2));
  for (size_t at = 0; at < 2; ++at) {
    std::printf("class %d: %.3f\n", best.indices.values<int32_t>()[at], best.values.values<float>()[at]);
  }

  try {
    ops::MatMul(context, x, weights);  // The shapes do not fit.
    return 1;
  } catch (const headrace::Error& error) {
    std::printf("refused with code %d\n", error.code());
  }
  return 0;
}
