/* Exercises TensorFlow's C interface. It passes on TensorFlow's own headers and library, and on ours.

   usage: program SAVED_MODEL, where the model is the one that `save_model` in building.py writes. */
#include "helpers.h"

static void count_payload(const char* key, const char* value, void* count) { *(int*)count += SAME(value, "v"); }
static void count_free(void* data, size_t length, void* count) { ++*(int*)count; }

static void values(void) {
  int count = 0;
  CHECK(SAME(TF_Version(), "2.22.0"));
  TF_SetStatus(s, TF_CANCELLED, "stop");
  TF_SetPayload(s, "a", "old"), TF_SetPayload(s, "a", "v"), TF_SetPayload(s, "b", "v");
  TF_ForEachPayload(s, count_payload, &count);
  CHECK(TF_GetCode(s) == TF_CANCELLED && SAME(TF_Message(s), "stop") && count == 2);
  GIVES(TF_NOT_FOUND, TF_SetStatusFromIOError(s, ENOENT, "file"));
  TF_Buffer* buffer = TF_NewBufferFromString("a\0c", 3);
  CHECK(TF_GetBuffer(buffer).length == 3 && !memcmp(buffer->data, "a\0c", 3));
  TF_DeleteBuffer(buffer), TF_DeleteBuffer(NULL), TF_DeleteTensor(NULL), TF_DeleteStatus(NULL), TF_DeleteGraph(NULL);
  CHECK(TF_DataTypeSize(TF_COMPLEX128) == 16 && TF_DataTypeSize(TF_BFLOAT16) == 2 && !TF_DataTypeSize(TF_STRING));

  static _Alignas(64) float data[8] = {1, 2, 3, 4, 5, 6, 7};
  int64_t dims[] = {2, 3};
  count = 0;
  TF_Tensor* t = TF_NewTensor(TF_FLOAT, dims, 2, data, 24, count_free, &count);
  CHECK(TF_TensorData(t) == data && TF_NumDims(t) == 2 && TF_Dim(t, 1) == 3 && TF_TensorElementCount(t) == 6);
  CHECK(!TF_TensorMaybeMove(t) && TF_TensorByteSize(t) == 24 && TF_TensorIsAligned(t));
  TF_Tensor* bits = TF_AllocateTensor(TF_INT8, (int64_t[]){0}, 1, 0);
  BAD(TF_TensorBitcastFrom(t, TF_INT32, bits, dims, 1, s));
  OK(TF_TensorBitcastFrom(t, TF_INT32, bits, (int64_t[]){6}, 1, s));
  TF_DeleteTensor(t);
  CHECK(count == 0 && *(int*)TF_TensorData(bits) == 0x3f800000);
  TF_DeleteTensor(bits);
  CHECK(count == 1);
  t = TF_NewTensor(TF_FLOAT, dims, 2, data + 1, 24, count_free, &count);
  CHECK(FLOATS(t)[5] == 7 && TF_TensorIsAligned(t));
  TF_DeleteTensor(t);
  CHECK(count == 2);
  CHECK(!TF_NewTensor(TF_FLOAT, dims, 2, data, 23, count_free, &count) && count == 3);

  TF_TString text;
  const char* longer = "longer than the twenty-two bytes that fit in place";
  TF_StringInit(&text), TF_StringCopy(&text, "short", 5);
  CHECK(TF_StringGetType(&text) == TF_TSTR_SMALL && TF_TString_GetSize(&text) == 5 && TF_StringGetCapacity(&text) == 22);
  TF_TString_AppendN(&text, longer, strlen(longer));
  CHECK(TF_StringGetType(&text) == TF_TSTR_LARGE && SAME(TF_StringGetDataPointer(&text) + 5, longer));
  TF_TString_Resize(&text, 3, 'x'), TF_TString_Resize(&text, 5, 'x');
  CHECK(SAME(TF_StringGetDataPointer(&text), "shoxx"));
  TF_StringAssignView(&text, longer, 6);
  CHECK(TF_TString_GetDataPointer(&text) == longer && TF_StringGetSize(&text) == 6);
  TF_StringDealloc(&text);
}

static void building(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT), m = constant(g, "m", square());
  TF_OperationDescription* d = TF_NewOperation(g, "AddN", "sum");
  TF_AddInputList(d, OUTS(x, m, m), 3), TF_AddControlInput(d, x.oper), TF_SetDevice(d, "/cpu:0");
  TF_Operation *sum = finish(d).oper, *found[2];
  CHECK(SAME(TF_OperationName(sum), "sum") && SAME(TF_OperationOpType(sum), "AddN") && SAME(TF_OperationDevice(sum), "/cpu:0"));
  CHECK(TF_OperationNumInputs(sum) == 3 && TF_OperationInputListLength(sum, "inputs", s) == 3);
  CHECK(TF_OperationNumOutputs(sum) == 1 && TF_OperationOutputType(OUT(sum)) == TF_FLOAT);
  BAD(CHECK(TF_OperationOutputListLength(sum, "none", s) == -1));
  CHECK(TF_OperationInput((TF_Input){sum, 1}).oper == m.oper && TF_OperationInputType((TF_Input){sum, 2}) == TF_FLOAT);
  TF_Input users[2];
  CHECK(TF_OperationOutputNumConsumers(m) == 2 && TF_OperationOutputConsumers(m, users, 2) == 2);
  CHECK(users[0].oper == sum && users[0].index + users[1].index == 3);
  CHECK(TF_OperationGetControlInputs(sum, found, 2) == 1 && found[0] == x.oper);
  CHECK(TF_OperationNumControlOutputs(x.oper) == 1 && TF_OperationNumControlOutputs(m.oper) == 0);
  CHECK(TF_GraphOperationByName(g, "m") == m.oper && !TF_GraphOperationByName(g, "n"));
  size_t position = 0, count = 0;
  while (TF_GraphNextOperation(g, &position)) count++;
  CHECK(count == 3);

  int64_t dims[2];
  CHECK(TF_GraphGetTensorNumDims(g, x, s) == -1 && TF_GraphGetTensorNumDims(g, OUT(sum), s) == 2);
  OK(TF_GraphSetTensorShape(g, x, (int64_t[]){2, -1}, 2, s));
  OK(TF_GraphGetTensorShape(g, x, dims, 2, s));
  CHECK(dims[0] == 2 && dims[1] == -1);
  BAD(TF_GraphSetTensorShape(g, x, (int64_t[]){3, 1}, 2, s));
  BAD(TF_GraphGetTensorShape(g, x, dims, 1, s));

  TF_Output one = constant(g, "one", integer(1)), row = constant(g, "row", tensor_of(TF_FLOAT, (float[]){1, 2, 3}, 1, (int64_t[]){3}));
  BAD(TF_FinishOperation(TF_NewOperation(g, "NoSuchOp", "a"), s));
  BAD(TF_FinishOperation(DESCRIBE(g, "Neg", "m", m), s));
  BAD(TF_FinishOperation(DESCRIBE(g, "Mul", "a", m), s));
  BAD(TF_FinishOperation(DESCRIBE(g, "Mul", "a", m, one), s));
  BAD(TF_FinishOperation(DESCRIBE(g, "Mul", "a", m, row), s));
  BAD(TF_FinishOperation(DESCRIBE(g, "AddN", "a", m), s));
  BAD(TF_FinishOperation(DESCRIBE(g, "Cast", "a", m), s));
  BAD(TF_FinishOperation(DESCRIBE(g, "Sigmoid", "a", one), s));
  BAD(TF_FinishOperation(DESCRIBE(g, "Neg", "a", (TF_Output){m.oper, 1}), s));
  d = DESCRIBE(g, "MatMul", "a", m, m);
  TF_SetAttrString(d, "transpose_a", "yes", 3);
  BAD(TF_FinishOperation(d, s));
  CHECK(!TF_GraphOperationByName(g, "a"));

  TF_Tensor* value = NULL;
  CHECK(TF_TryEvaluateConstant(g, ADD(g, "MatMul", "a", m, m), &value, s) && FLOATS(value)[3] == 22);
  TF_DeleteTensor(value);
  OK(CHECK(!TF_TryEvaluateConstant(g, OUT(sum), &value, s)));
  size_t length;
  char* text = (char*)TF_GraphDebugString(g, &length);
  CHECK(strlen(text) == length && strstr(text, "op: \"AddN\"") && strstr(text, "input: \"^x\""));
  free(text);
  TF_Buffer *def = TF_NewBuffer(), *all = TF_GetAllOpList();
  GIVES(TF_NOT_FOUND, TF_GraphGetOpDef(g, "NoSuchOp", def, s));
  OK(TF_GraphGetOpDef(g, "Add", def, s));
  CHECK(!memcmp(def->data, "\n\3Add", 5) && all->length > 50000);
  TF_ApiDefMap* descriptions = TF_NewApiDefMap(all, s);
  const char* change = "op { graph_op_name: \"Add\"\n summary: <<END\nAdds.\nEND\n}";
  OK(TF_ApiDefMapPut(descriptions, change, strlen(change), s));
  TF_Buffer* description = TF_ApiDefMapGet(descriptions, "Add", 3, s);
  CHECK(memchr(description->data, '.', description->length));
  TF_DeleteBuffer(description), TF_DeleteApiDefMap(descriptions), TF_DeleteBuffer(def), TF_DeleteBuffer(all);
  GIVES(TF_NOT_FOUND, TF_LoadLibrary("./no such library.so", s));
  TF_DeleteGraph(g);
}

static void attrs(void) {
  TF_Graph* g = TF_NewGraph();
  TF_OperationDescription* d = TF_NewOperation(g, "NoOp", "holder");
  TF_Tensor *t = square(), *back;
  TF_SetAttrString(d, "_s", "a\0b", 3), TF_SetAttrInt(d, "_i", 1LL << 40), TF_SetAttrFloat(d, "_f", 0.5f);
  TF_SetAttrBool(d, "_b", 1), TF_SetAttrType(d, "_t", TF_HALF), TF_SetAttrShape(d, "_shape", (int64_t[]){-1, 7}, 2);
  TF_SetAttrShape(d, "_unknown", NULL, -1), TF_SetAttrTensor(d, "_tensor", t, s), TF_SetAttrFuncName(d, "_func", "f", 1);
  TF_SetAttrStringList(d, "_ss", (const void*[]){"ab", "cde"}, (size_t[]){2, 3}, 2);
  TF_SetAttrIntList(d, "_is", (int64_t[]){4, -5, 6}, 3), TF_SetAttrFloatList(d, "_fs", (float[]){1.5f, 2.5f}, 2);
  TF_SetAttrShapeList(d, "_shapes", (const int64_t*[]){(int64_t[]){1, 2}, NULL, (int64_t[]){3}}, (int[]){2, -1, 1}, 3);
  BAD(TF_SetAttrValueProto(d, "_junk", "\xff", 1, s));
  TF_Operation* op = finish(d).oper;

  char text[8];
  int64_t numbers[4] = {0}, *dims[3];
  float reals[2];
  unsigned char flag;
  TF_DataType type;
  TF_AttrMetadata m = TF_OperationGetAttrMetadata(op, "_ss", s);
  CHECK(m.is_list && m.list_size == 2 && m.type == TF_ATTR_STRING && m.total_size == 5);
  m = TF_OperationGetAttrMetadata(op, "_unknown", s);
  CHECK(!m.is_list && m.list_size == -1 && m.type == TF_ATTR_SHAPE && m.total_size == -1);
  CHECK(TF_OperationGetAttrMetadata(op, "_shapes", s).total_size == 3);
  CHECK(TF_OperationGetAttrMetadata(op, "_func", s).type == TF_ATTR_FUNC);
  TF_OperationGetAttrString(op, "_s", text, 8, s), TF_OperationGetAttrInt(op, "_i", numbers, s);
  TF_OperationGetAttrFloat(op, "_f", reals, s), TF_OperationGetAttrBool(op, "_b", &flag, s);
  TF_OperationGetAttrType(op, "_t", &type, s), TF_OperationGetAttrTensor(op, "_tensor", &back, s);
  CHECK(!memcmp(text, "a\0b", 3) && *numbers == 1LL << 40 && *reals == 0.5f && flag && type == TF_HALF && FLOATS(back)[2] == 3);
  TF_OperationGetAttrIntList(op, "_is", numbers, 2, s), TF_OperationGetAttrFloatList(op, "_fs", reals, 2, s);
  CHECK(numbers[1] == -5 && numbers[2] == 0 && reals[1] == 2.5f);
  OK(TF_OperationGetAttrShape(op, "_shape", numbers, 2, s));
  CHECK(numbers[0] == -1 && numbers[1] == 7);
  void* strings[2];
  size_t lengths[2];
  int ranks[3];
  BAD(TF_OperationGetAttrStringList(op, "_ss", strings, lengths, 2, text, 4, s));
  OK(TF_OperationGetAttrStringList(op, "_ss", strings, lengths, 2, text, 5, s));
  CHECK(lengths[1] == 3 && !memcmp(strings[1], "cde", 3));
  OK(TF_OperationGetAttrShapeList(op, "_shapes", dims, ranks, 3, numbers, 3, s));
  CHECK(ranks[0] == 2 && ranks[1] == -1 && dims[0][1] == 2 && dims[2][0] == 3);
  BAD(TF_OperationGetAttrInt(op, "_f", numbers, s));
  BAD(TF_OperationGetAttrMetadata(op, "none", s));
  TF_Output m2 = constant(g, "m", t);
  OK(TF_OperationGetAttrBool(ADD(g, "MatMul", "product", m2, m2).oper, "transpose_a", &flag, s));
  CHECK(!flag);
  TF_DeleteTensor(back), TF_DeleteGraph(g);
}

static void sessions(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT), two = constant(g, "two", scalar(2)), y = ADD(g, "Add", "y", x, two);
  TF_Session* session = session_of(g);
  CHECK(run(session, x, 3, y) == 5);
  TF_Output z = ADD(g, "Neg", "z", y);
  CHECK(run(session, x, 7, z) == -9 && run(session, y, 1, z) == -1);
  BAD(run(session, NONE, 0, z));
  CHECK(strstr(TF_Message(s), "You must feed a value for placeholder tensor 'x'"));

  TF_OperationDescription* d = TF_NewOperation(g, "VariableV2", "v");
  TF_SetAttrType(d, "dtype", TF_FLOAT), TF_SetAttrShape(d, "shape", NULL, 0);
  TF_Output v = finish(d), set = ADD(g, "Assign", "set", v, two), step = ADD(g, "AssignAdd", "step", v, x);
  GIVES(TF_FAILED_PRECONDITION, run(session, NONE, 0, ADD(g, "Neg", "early", v)));
  CHECK(run(session, NONE, 0, set) == 2 && run(session, x, 1, step) == 3);
  CHECK(run(session, NONE, 0, ADD(g, "Square", "later", v)) == 9 && TF_OperationOutputType(v) == 101);
  TF_Session* other = session_of(g);
  GIVES(TF_FAILED_PRECONDITION, run(other, x, 1, step));
  TF_DeleteSession(other, s);

  const char* handle;
  TF_Output w = placeholder(g, "w", TF_FLOAT), total = ADD(g, "Mul", "total", step, w);
  TF_Tensor *fed = scalar(10), *got;
  OK(TF_SessionPRunSetup(session, OUTS(x, w), 2, OUTS(y, total), 2, NULL, 0, &handle, s));
  OK(TF_SessionPRun(session, handle, &x, &fed, 1, &y, &got, 1, NULL, 0, s));
  CHECK(*FLOATS(got) == 12), TF_DeleteTensor(got);
  OK(TF_SessionPRun(session, handle, &w, &fed, 1, &total, &got, 1, NULL, 0, s));
  CHECK(*FLOATS(got) == 130), TF_DeleteTensor(got), TF_DeletePRunHandle(handle), TF_DeleteTensor(fed);

  TF_Output words = placeholder(g, "words", TF_STRING), twice = ADD(g, "Add", "twice", words, words);
  fed = TF_AllocateTensor(TF_STRING, (int64_t[]){2}, 1, 2 * sizeof(TF_TString));
  TF_TString* items = TF_TensorData(fed);
  TF_StringInit(items), TF_StringInit(items + 1), TF_StringCopy(items + 1, "fifteen\0letters", 15);
  OK(TF_SessionRun(session, NULL, &words, &fed, 1, &twice, &got, 1, NULL, 0, NULL, s));
  items = TF_TensorData(got);
  CHECK(!TF_StringGetSize(items) && TF_StringGetSize(items + 1) == 30 && SAME(TF_StringGetDataPointer(items + 1) + 23, "letters"));
  TF_DeleteTensor(got);
  BAD(TF_SessionRun(session, NULL, &x, &fed, 1, &y, &got, 1, NULL, 0, NULL, s));
  CHECK(!got), TF_DeleteTensor(fed);

  TF_DeviceList* devices = TF_SessionListDevices(session, s);
  CHECK(TF_DeviceListCount(devices) == 1 && SAME(TF_DeviceListType(devices, 0, s), "CPU"));
  CHECK(SAME(TF_DeviceListName(devices, 0, s), "/job:localhost/replica:0/task:0/device:CPU:0"));
  BAD(TF_DeviceListName(devices, 1, s));
  TF_DeleteDeviceList(devices);

  TF_Buffer* def = TF_NewBuffer();
  TF_SessionOptions* options = TF_NewSessionOptions();
  BAD(TF_SetConfig(options, "\xff", 1, s));
  TF_DeprecatedSession* older = TF_NewDeprecatedSession(options, s);
  TF_GraphToGraphDef(g, def, s);
  OK(TF_ExtendGraph(older, def->data, def->length, s));
  fed = scalar(1);
  OK(TF_Run(older, NULL, (const char*[]){"x:0"}, &fed, 1, (const char*[]){"z:0"}, &got, 1, NULL, 0, NULL, s));
  CHECK(*FLOATS(got) == -3), TF_DeleteTensor(got), TF_DeleteTensor(fed);
  TF_DeleteDeprecatedSession(older, s), TF_DeleteSessionOptions(options), TF_DeleteBuffer(def);

  TF_DeleteGraph(g); /* The session keeps it. */
  CHECK(run(session, x, 0, z) == -2);
  OK(TF_CloseSession(session, s));
  GIVES(TF_CANCELLED, run(session, x, 0, z));
  OK(TF_DeleteSession(session, s));
}

static void importing(void) {
  TF_Graph *source = TF_NewGraph(), *g = TF_NewGraph();
  TF_Output x = placeholder(source, "x", TF_FLOAT);
  ADD(source, "Mul", "y", x, constant(source, "k", scalar(3)));
  TF_Buffer *def = TF_NewBuffer(), *junk = TF_NewBufferFromString("\xff", 1);
  TF_GraphToGraphDef(source, def, s);
  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  BAD(TF_GraphImportGraphDef(g, junk, options, s));
  OK(TF_GraphImportGraphDef(g, def, options, s));
  BAD(TF_GraphImportGraphDef(g, def, options, s));
  TF_ImportGraphDefOptionsSetUniquifyNames(options, 1);
  OK(TF_GraphImportGraphDef(g, def, options, s));
  CHECK(TF_OperationInput((TF_Input){TF_GraphOperationByName(g, "y_1"), 0}).oper == TF_GraphOperationByName(g, "x_1"));

  x = OUT(TF_GraphOperationByName(g, "x"));
  TF_Output y = OUT(TF_GraphOperationByName(g, "y")), *outputs;
  TF_ImportGraphDefOptionsSetPrefix(options, "y"), TF_ImportGraphDefOptionsSetUniquifyPrefix(options, 1);
  TF_ImportGraphDefOptionsAddInputMapping(options, "x", 0, y), TF_ImportGraphDefOptionsAddInputMapping(options, "q", 0, y);
  TF_ImportGraphDefOptionsAddControlDependency(options, y.oper);
  TF_ImportGraphDefOptionsAddReturnOutput(options, "y", 0), TF_ImportGraphDefOptionsAddReturnOutput(options, "x", 0);
  TF_ImportGraphDefOptionsAddReturnOperation(options, "k");
  TF_ImportGraphDefResults* results;
  OK(results = TF_GraphImportGraphDefWithResults(g, def, options, s));
  int count, *places;
  const char** names;
  TF_Operation** operations;
  TF_ImportGraphDefResultsReturnOutputs(results, &count, &outputs);
  CHECK(count == 2 && outputs[1].oper == y.oper && run_once(g, x, 2, outputs[0]) == 18);
  TF_ImportGraphDefResultsReturnOperations(results, &count, &operations);
  CHECK(count == 1 && SAME(TF_OperationName(*operations), "y_2/k") && TF_OperationNumControlInputs(*operations) == 1);
  TF_ImportGraphDefResultsMissingUnusedInputMappings(results, &count, &names, &places);
  CHECK(count == 1 && SAME(*names, "q") && *places == 0);
  TF_DeleteImportGraphDefResults(results);
  TF_ImportGraphDefOptionsSetPrefix(options, "failed"), TF_ImportGraphDefOptionsAddReturnOutput(options, "y", 5);
  BAD(TF_GraphImportGraphDefWithResults(g, def, options, s));
  CHECK(!TF_GraphOperationByName(g, "failed/k"));

  OK(TF_UpdateEdge(g, x, (TF_Input){y.oper, 1}, s));
  CHECK(run_once(g, x, 5, y) == 25);
  TF_DeleteImportGraphDefOptions(options), TF_DeleteBuffer(def), TF_DeleteBuffer(junk), TF_DeleteGraph(source), TF_DeleteGraph(g);
}

static void functions(void) {
  TF_Function *f = cube(), *listed;
  size_t length;
  char* text = TF_FunctionDebugString(f, &length);
  CHECK(SAME(text, "\ncube(in_put:float) -> (y:float) {\n  square = Square[T=float](in_put)\n"
                   "  y_0 = Mul[T=float](in_put, square:y:0)\n  return y = y_0:z:0\n}\n") && length == strlen(text));
  free(text);
  TF_Buffer *def = TF_NewBuffer(), *attr = TF_NewBuffer();
  OK(TF_FunctionSetAttrValueProto(f, "_noinline", "\x28\1", 2, s));
  TF_FunctionToFunctionDef(f, def, s), TF_DeleteFunction(f);
  OK(f = TF_FunctionImportFunctionDef(def->data, def->length, s));
  BAD(TF_FunctionGetAttrValueProto(f, "none", attr, s));
  OK(TF_FunctionGetAttrValueProto(f, "_noinline", attr, s));
  CHECK(attr->length == 2 && SAME(TF_FunctionName(f), "cube"));
  TF_Graph* g = TF_NewGraph();
  OK(TF_GraphCopyFunction(g, f, NULL, s));
  OK(TF_GraphCopyFunction(g, f, NULL, s));
  CHECK(TF_GraphNumFunctions(g) == 1 && TF_GraphGetFunctions(g, &listed, 1, s) == 1);
  TF_Output x = placeholder(g, "x", TF_FLOAT);
  TF_OperationDescription* d = TF_NewOperation(g, "PartitionedCall", "again");
  TF_AddInputList(d, OUTS(ADD(g, "cube", "call", x)), 1), TF_SetAttrFuncName(d, "f", "cube", 4);
  TF_SetAttrTypeList(d, "Tout", (TF_DataType[]){TF_FLOAT}, 1);
  CHECK(run_once(g, x, 2, finish(d)) == 512);
  TF_DeleteFunction(f), TF_DeleteFunction(listed), TF_DeleteBuffer(def), TF_DeleteBuffer(attr), TF_DeleteGraph(g);
}

static void control_flow(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT), results[2];
  TF_Output initial[] = {x, constant(g, "zero", scalar(0))};
  TF_WhileParams unfinished = TF_NewWhile(g, initial, 2, s), aborted = TF_NewWhile(g, initial, 2, s);
  BAD(TF_FinishWhile(&unfinished, s, results));
  TF_AbortWhile(&aborted);
  TF_WhileParams p = TF_NewWhile(g, initial, 2, s);
  p.name = "doubling";
  p.cond_output = ADD(p.cond_graph, "Less", "test", p.cond_inputs[0], constant(p.cond_graph, "limit", scalar(100)));
  p.body_outputs[0] = ADD(p.body_graph, "Mul", "next", p.body_inputs[0], constant(p.body_graph, "two", scalar(2)));
  p.body_outputs[1] = ADD(p.body_graph, "Add", "count", p.body_inputs[1], constant(p.body_graph, "one", scalar(1)));
  OK(TF_FinishWhile(&p, s, results));
  CHECK(run_once(g, x, 3, results[0]) == 192 && run_once(g, x, 3, results[1]) == 6);

  TF_Output sides = ADD(g, "Switch", "switch", x, ADD(g, "Less", "negative", x, initial[1]));
  TF_OperationDescription* d = TF_NewOperation(g, "Merge", "merge");
  TF_AddInputList(d, OUTS(ADD(g, "Square", "no", sides), ADD(g, "Neg", "yes", (TF_Output){sides.oper, 1})), 2);
  TF_Output merged = ADD(g, "Identity", "merged", finish(d));
  CHECK(run_once(g, x, 3, merged) == 9 && run_once(g, x, -4, merged) == 4);
  TF_DeleteGraph(g);
}

static void gradients(void) {
  TF_Graph *g = TF_NewGraph(), *copy = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT), five = constant(g, "five", scalar(5)), first[2], second;
  TF_Output y = ADD(g, "Mul", "y", ADD(g, "Square", "square", x), five);
  OK(TF_AddGradients(g, &y, 1, OUTS(x, five), 2, OUTS(constant(g, "seed", scalar(1))), s, first));
  CHECK(run_once(g, x, 3, first[0]) == 30 && run_once(g, x, 3, first[1]) == 9);
  CHECK(!strncmp(TF_OperationName(first[0].oper), "gradients/", 10));
  OK(TF_AddGradients(g, first, 1, &x, 1, NULL, s, &second));
  CHECK(run_once(g, x, 3, second) == 10 && !strncmp(TF_OperationName(second.oper), "gradients_1/", 12));
  OK(TF_AddGradientsWithPrefix(g, "mine", &y, 1, &x, 1, &five, s, &second));
  CHECK(run_once(g, x, 3, second) == 150 && !strncmp(TF_OperationName(second.oper), "mine/", 5));
  BAD(TF_AddGradientsWithPrefix(g, "mine", &y, 1, &x, 1, NULL, s, first));
  BAD(TF_AddGradientsWithPrefix(g, "square", &y, 1, &x, 1, NULL, s, first));
  OK(TF_AddGradientsWithPrefix(g, "min", &y, 1, &x, 1, NULL, s, first));
  BAD(TF_AddGradients(g, &y, 1, OUTS(placeholder(g, "apart", TF_FLOAT)), 1, NULL, s, first));

  TF_Buffer* def = TF_NewBuffer();
  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  TF_GraphToGraphDef(g, def, s), TF_ImportGraphDefOptionsAddReturnOutput(options, "x", 0);
  TF_ImportGraphDefOptionsAddReturnOutput(options, TF_OperationName(second.oper), second.index);
  OK(TF_GraphImportGraphDefWithReturnOutputs(copy, def, options, first, 2, s));
  CHECK(run_once(copy, first[0], 3, first[1]) == 150);

  /* Gradient descent on (v - 5)^2. */
  TF_OperationDescription* d = TF_NewOperation(g, "VariableV2", "v");
  TF_SetAttrType(d, "dtype", TF_FLOAT), TF_SetAttrShape(d, "shape", NULL, 0);
  TF_Output v = finish(d), loss = ADD(g, "Square", "loss", ADD(g, "Sub", "error", v, five));
  OK(TF_AddGradients(g, &loss, 1, &v, 1, NULL, s, first));
  TF_Output step = ADD(g, "ApplyGradientDescent", "step", v, x, first[0]), start = ADD(g, "Assign", "start", v, x);
  TF_Session* session = session_of(g);
  run(session, x, 0, start);
  for (int i = 0; i < 40; i++) run(session, x, 0.25f, step);
  CHECK(fabsf(run(session, NONE, 0, v) - 5) < 1e-5);
  TF_DeleteSession(session, s), TF_DeleteImportGraphDefOptions(options), TF_DeleteBuffer(def);
  TF_DeleteGraph(g), TF_DeleteGraph(copy);
}

static void eager(void) {
  TFE_TensorHandle *m = handle_of(square()), *one = handle_of(integer(1)), *parts[2];
  CHECK(TFE_TensorHandleDataType(m) == TF_FLOAT && TFE_TensorHandleNumDims(m, s) == 2 && TFE_TensorHandleDim(m, 1, s) == 2);
  CHECK(TFE_TensorHandleNumElements(m, s) == 4 && strstr(TFE_TensorHandleDeviceName(m, s), "device:CPU:0"));
  TFE_Op* op = eager_op("MatMul", m, m);
  TFE_OpSetAttrBool(op, "transpose_a", 1), TFE_OpSetAttrType(op, "T", TF_INT32), TFE_OpSetAttrInt(op, "unheard_of", 1);
  OK(TFE_OpSetDevice(op, "/device:CPU:0", s));
  unsigned char is_list = 1;
  CHECK(TFE_OpGetAttrType(op, "transpose_b", &is_list, s) == TF_ATTR_BOOL && !is_list && SAME(TFE_OpGetName(op, s), "MatMul"));
  CHECK(TFE_OpGetContext(op, s) == context && TFE_OpGetFlatInputCount(op, s) == 2 && TFE_OpGetInputLength(op, "a", s) == 1);
  BAD(TFE_OpGetAttrType(op, "none", &is_list, s));
  OK(CHECK(element(execute(op), 1) == 14));
  CHECK(TFE_OpNameGetAttrType(context, "Squeeze", "squeeze_dims", &is_list, s) == TF_ATTR_INT && is_list);

  op = TFE_NewOp(context, "ConcatV2", s);
  TFE_OpAddInputList(op, (TFE_TensorHandle*[]){m, m, m}, 3, s), TFE_OpAddInput(op, one, s);
  TFE_TensorHandle* wide = execute(op);
  TFE_TensorDebugInfo* info = TFE_TensorHandleTensorDebugInfo(wide, s);
  CHECK(TFE_TensorDebugInfoOnDeviceNumDims(info) == 2 && TFE_TensorDebugInfoOnDeviceDim(info, 1) == 6);
  TFE_DeleteTensorDebugInfo(info);
  BAD(execute(eager_op("MatMul", wide, m)));
  BAD(execute(eager_op("Mul", m, one)));
  BAD(execute(eager_op("Mul", m, NULL)));
  GIVES(TF_NOT_FOUND, TFE_NewOp(context, "NoSuchOp", s));
  BAD(TFE_TensorHandleCopyToDevice(m, context, "GPU:7", s));
  CHECK(element(TFE_TensorHandleCopyToDevice(m, context, "CPU:0", s), 3) == 4);
  for (int room = 1; room <= 2; room++) {
    int count = room;
    op = eager_op("Split", one, wide);
    TFE_OpSetAttrInt(op, "num_split", 2);
    CHECK(TFE_OpGetOutputLength(op, "output", s) == 2);
    GIVES((room == 1 ? TF_INVALID_ARGUMENT : TF_OK), TFE_Execute(op, parts, &count, s));
    TFE_DeleteOp(op);
  }
  CHECK(element(parts[0], 2) == 1 && element(parts[1], 3) == 4);

  TFE_TensorHandle* variables[2];
  for (int i = 0; i < 2; i++) {
    op = TFE_NewOp(context, "VarHandleOp", s);
    TFE_OpSetAttrType(op, "dtype", TF_FLOAT), TFE_OpSetAttrShape(op, "shape", (int64_t[]){2, 2}, 2, s);
    TFE_OpSetAttrString(op, "shared_name", "v", 1);
    OK(variables[i] = execute(op));
  }
  OK(execute(eager_op("AssignVariableOp", variables[0], m)));
  OK(execute(eager_op("AssignAddVariableOp", variables[1], m)));
  op = eager_op("ReadVariableOp", variables[0], NULL);
  TFE_OpSetAttrType(op, "dtype", TF_FLOAT);
  CHECK(element(execute(op), 2) == 6 && TFE_TensorHandleDataType(variables[0]) == TF_RESOURCE);

  TF_Function* f = cube();
  OK(TFE_ContextAddFunction(context, f, s));
  TF_DeleteFunction(f);
  for (int i = 0; i < 5; i++) CHECK(element(execute(eager_op("cube", m, NULL)), 2) == 27);
  OK(TFE_ContextRemoveFunction(context, "cube", s));
  CHECK(!TFE_ContextHasFunction(context, "cube"));
  TFE_TensorHandle* shared = TFE_TensorHandleCopySharingTensor(m, s);
  TFE_DeleteTensorHandle(m), TFE_DeleteTensorHandle(one), TFE_DeleteTensorHandle(wide), TFE_DeleteTensorHandle(NULL);
  TFE_DeleteTensorHandle(variables[0]), TFE_DeleteTensorHandle(variables[1]);
  CHECK(element(shared, 0) == 1);
}

static void saved_model(const char* folder) {
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Graph* g = TF_NewGraph();
  TF_Buffer* meta = TF_NewBuffer();
  const char *serve = "serve", *train = "train";
  GIVES(TF_NOT_FOUND, TF_LoadSessionFromSavedModel(options, NULL, "./no such model", &serve, 1, g, NULL, s));
  GIVES(TF_NOT_FOUND, TF_LoadSessionFromSavedModel(options, NULL, folder, &train, 1, g, NULL, s));
  TF_Session* session;
  OK(session = TF_LoadSessionFromSavedModel(options, NULL, folder, &serve, 1, g, meta, s));
  TF_Output x = OUT(TF_GraphOperationByName(g, "serving_default_x"));
  TF_Output y = OUT(TF_GraphOperationByName(g, "StatefulPartitionedCall"));
  CHECK(meta->length > 100 && x.oper && y.oper && TF_GraphGetTensorNumDims(g, x, s) == 2);
  TF_Output both[] = {y, ADD(g, "Neg", "added", y)};
  for (int i = 0; i < 5; i++) {
    TF_Tensor *fed = square(), *got[2];
    OK(TF_SessionRun(session, NULL, &x, &fed, 1, both, got, 2, NULL, 0, NULL, s));
    CHECK(FLOATS(got[0])[0] == 8.5f && FLOATS(got[1])[1] == -18.5f);
    TF_DeleteTensor(fed), TF_DeleteTensor(got[0]), TF_DeleteTensor(got[1]);
  }
  char prefix[4200];
  snprintf(prefix, sizeof prefix, "%s/variables/variables", folder);
  TF_CheckpointReader* reader = TF_NewCheckpointReader(prefix, s);
  const char* key = "w/.ATTRIBUTES/VARIABLE_VALUE";
  TF_Tensor* w = TF_CheckpointReaderGetTensor(reader, key, s);
  CHECK(FLOATS(w)[1] == 3 && TF_CheckpointReaderGetVariableNumDims(reader, key) == 2 && !TF_CheckpointReaderHasTensor(reader, "z"));
  TF_DeleteTensor(w), TF_DeleteCheckpointReader(reader);
  TF_DeleteSession(session, s), TF_DeleteGraph(g), TF_DeleteBuffer(meta), TF_DeleteSessionOptions(options);
}

static struct { TF_Graph* graph; TF_Session* session; TF_Output x; _Atomic int next; } common;

/* Threads grow one graph and run one session and one context, all at once. */
static void* work(void* unused) {
  s = TF_NewStatus();
  for (int i = 0; i < 5; i++) {
    char name[32];
    int n = common.next++;
    sprintf(name, "k%d", n);
    TF_Output k = constant(common.graph, name, scalar(n));
    sprintf(name, "y%d", n);
    TF_Output y = ADD(common.graph, "Mul", name, common.x, k);
    for (int j = 0; j < 10; j++) {
      TFE_TensorHandle* a = handle_of(scalar(n + j));
      CHECK(run(common.session, common.x, j, y) == n * j && element(execute(eager_op("AddV2", a, a)), 0) == 2 * (n + j));
      TFE_DeleteTensorHandle(a);
    }
  }
  TF_DeleteStatus(s);
  return NULL;
}

/* The first call that needs the framework comes from a thread that then ends. */
static void* start(void* unused) {
  s = TF_NewStatus();
  TFE_ContextOptions* options = TFE_NewContextOptions();
  OK(context = TFE_NewContext(options, s));
  TFE_DeleteContextOptions(options), TF_DeleteStatus(s);
  return NULL;
}

static void in_threads(void* (*function)(void*), int count) {
  pthread_t threads[8];
  for (int i = 0; i < count; i++) pthread_create(threads + i, NULL, function, NULL);
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

int main(int argc, char** argv) {
  s = TF_NewStatus();
  in_threads(start, 1);
  values(), building(), attrs(), sessions(), importing(), functions(), control_flow(), gradients(), eager();
  saved_model(argv[1]);
  common.x = placeholder(common.graph = TF_NewGraph(), "x", TF_FLOAT);
  common.session = session_of(common.graph);
  in_threads(work, 6);
  TF_DeleteSession(common.session, s), TF_DeleteGraph(common.graph), TFE_DeleteContext(context), TF_DeleteStatus(s);
  printf("%d of %d checks failed\n", failures, checks);
  return failures != 0;
}
