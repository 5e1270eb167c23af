// Runs ops and a saved model through the binding of tfjs-node. Usage: node tfjs_client.js BINDING SAVED_MODEL
const binding = require(process.argv[2]);
const {TF_FLOAT, TF_INT32, TF_STRING, TF_ATTR_TYPE, TF_ATTR_BOOL, TF_ATTR_INT, TF_ATTR_STRING} = binding;
const attr = (name, type, value) => ({name, type, value});
const T = attr('T', TF_ATTR_TYPE, TF_FLOAT);
const floats = (shape, values) => binding.createTensor(shape, TF_FLOAT, new Float32Array(values));
const read = ({id, shape, dtype}) => ({
  shape,
  values: Array.from(binding.tensorDataSync(id), x => dtype === TF_STRING ? Buffer.from(x).toString() : x),
});
const run = (op, attrs, inputs, count = 1) => binding.executeOp(op, attrs, inputs, count).map(read);

const m = floats([2, 2], [1, 2, 3, 4]), one = binding.createTensor([], TF_INT32, new Int32Array([1]));
const words = binding.createTensor([2], TF_STRING, ['a', 'b'.repeat(30)].map(x => new TextEncoder().encode(x)));
const results = {
  product: run('MatMul', [T, attr('transpose_a', TF_ATTR_BOOL, true)], [m, m]),
  joined: run('ConcatV2', [T, attr('N', TF_ATTR_INT, 2), attr('Tidx', TF_ATTR_TYPE, TF_INT32)], [m, m, one]),
  split: run('Split', [T, attr('num_split', TF_ATTR_INT, 2)], [one, m], 2),
  convolved: run(
      'Conv2D', [T, attr('strides', TF_ATTR_INT, [1, 1, 1, 1]), attr('padding', TF_ATTR_STRING, 'VALID')],
      [floats([1, 2, 2, 1], [1, 2, 3, 4]), floats([1, 2, 1, 1], [10, 1])]),
  words: run('Add', [attr('T', TF_ATTR_TYPE, TF_STRING)], [words, words]),
};
try {
  run('MatMul', [T], [m, floats([3, 1], [1, 2, 3])]);
} catch (error) {
  results.error = error.message.split('\n')[0];
}
const model = binding.loadSavedModel(process.argv[3], 'serve');
results.model = binding.runSavedModel(model, [m], 'serving_default_x:0', 'StatefulPartitionedCall:0').map(read);
binding.deleteSavedModel(model);
binding.deleteTensor(m);
console.log(JSON.stringify(results));
