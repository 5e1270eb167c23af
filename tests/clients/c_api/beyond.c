/* What works here and fails or crashes on TensorFlow's library. Usage: beyond LIBRARY, built from soft_shrink.c. */
#include <signal.h>

#include "helpers.h"

static int logged;
static void count_log(const char* message) { logged++; }

static void mistakes(void) {
  TF_Graph *g = TF_NewGraph(), *other = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT), foreign = placeholder(other, "x", TF_FLOAT);
  TF_Session* session = session_of(g);
  BAD(TF_FinishOperation(DESCRIBE(g, "Neg", "y", foreign), s));
  BAD(TF_FinishOperation(DESCRIBE(g, "Neg", "y", NONE), s));
  BAD(run(session, x, 1, foreign));
  BAD(TF_SessionRun(session, NULL, &x, (TF_Tensor*[]){NULL}, 1, NULL, NULL, 0, NULL, 0, NULL, s));
  BAD(TF_SessionRun(session, NULL, NULL, NULL, -1, NULL, NULL, 0, NULL, 0, NULL, s));
  BAD(TF_NewSession((TF_Graph*)session, NULL, s));
  TF_DeleteGraph(other);
  BAD(TF_GraphGetTensorNumDims(other, foreign, s));
  GIVES(TF_UNIMPLEMENTED, TF_NewServer("", 0, s));
  CHECK(strstr(TF_Message(s), "TF_NewServer"));
  TF_RegisterLogListener(count_log);
  CHECK(!TF_OperationName(foreign.oper) && logged == 1);
  CHECK(!TF_AllocateTensor(TF_FLOAT, (int64_t[]){1LL << 62, 8}, 2, 0) && !TF_AllocateTensor(TF_FLOAT, (int64_t[]){-1}, 1, 4));
  TF_Tensor* grown = scalar(1);
  TF_SetShape(grown, (int64_t[]){1000}, 1);
  BAD(TFE_NewTensorHandle(grown, s));
  TF_DeleteTensor(grown), TF_DeleteSession(session, s), TF_DeleteGraph(g);
}

/* An op of TensorFlow's that we lack is an error only when it runs. Any other unknown op fails the import. */
static void absent_ops(void) {
  TF_Graph* g = TF_NewGraph();
  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  TF_Buffer unknown = {"\n\x0d\n\1a\x12\x08NoSuchOp", 15}, absent = {"\n\x0d\n\1a\x12\x08" "AllToAll", 15};
  GIVES(TF_NOT_FOUND, TF_GraphImportGraphDef(g, &unknown, options, s));
  OK(TF_GraphImportGraphDef(g, &absent, options, s));
  TF_Session* session = session_of(g);
  CHECK(run(session, NONE, 0, constant(g, "one", scalar(1))) == 1);
  GIVES(TF_UNIMPLEMENTED, run(session, NONE, 0, OUT(TF_GraphOperationByName(g, "a"))));
  GIVES(TF_UNIMPLEMENTED, TFE_NewOp(context, "AllToAll", s));
  TF_DeleteSession(session, s), TF_DeleteImportGraphDefOptions(options), TF_DeleteGraph(g);
}

static TF_Graph* copy_of(TF_Graph* g) {
  TF_Graph* copy = TF_NewGraph();
  TF_Buffer* def = TF_NewBuffer();
  TF_ImportGraphDefOptions* options = TF_NewImportGraphDefOptions();
  TF_GraphToGraphDef(g, def, s);
  OK(TF_GraphImportGraphDef(copy, def, options, s));
  TF_DeleteImportGraphDefOptions(options), TF_DeleteBuffer(def);
  return copy;
}

/* Checks dy/dx at a point, in the graph and in a copy that has been through a GraphDef. */
static void check_slope(TF_Graph* g, TF_Output y, TF_Output x, float at, float expected) {
  TF_Output slope;
  OK(TF_AddGradients(g, &y, 1, &x, 1, NULL, s, &slope));
  CHECK(run_once(g, x, at, slope) == expected);
  TF_Graph* copy = copy_of(g);
  x.oper = TF_GraphOperationByName(copy, TF_OperationName(x.oper));
  slope.oper = TF_GraphOperationByName(copy, TF_OperationName(slope.oper));
  CHECK(run_once(copy, x, at, slope) == expected);
  TF_DeleteGraph(copy);
}

static void gradients_through_functions(void) {
  TF_Graph *g = TF_NewGraph(), *body = TF_NewGraph(), *overridden = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT), y;
  TF_WhileParams p = TF_NewWhile(g, &x, 1, s);
  p.name = "squaring";
  p.cond_output = ADD(p.cond_graph, "Less", "test", p.cond_inputs[0], constant(p.cond_graph, "limit", scalar(10)));
  p.body_outputs[0] = ADD(p.body_graph, "Square", "next", p.body_inputs[0]);
  OK(TF_FinishWhile(&p, s, &y));
  check_slope(g, y, x, 2, 32);

  TF_Function* f = cube();
  TF_GraphCopyFunction(g, f, NULL, s);
  check_slope(g, ADD(g, "cube", "call", x), x, 2, 12);
  TF_Output given[] = {placeholder(body, "x", TF_FLOAT), placeholder(body, "dy", TF_FLOAT)};
  TF_Function* sum = TF_GraphToFunction(body, "sum", 1, -1, NULL, 2, given, 1, OUTS(ADD(body, "Add", "dx", given[0], given[1])), NULL, NULL, NULL, s);
  OK(TF_GraphCopyFunction(overridden, f, sum, s));
  x = placeholder(overridden, "x", TF_FLOAT);
  check_slope(overridden, ADD(overridden, "cube", "call", x), x, 2, 3);
  TF_DeleteFunction(f), TF_DeleteFunction(sum), TF_DeleteGraph(g), TF_DeleteGraph(body), TF_DeleteGraph(overridden);
}

static TF_Output enter(TF_Graph* g, const char* name, TF_Output x, int is_constant) {
  TF_OperationDescription* d = DESCRIBE(g, "Enter", name, x);
  TF_SetAttrString(d, "frame_name", "loop", 4), TF_SetAttrBool(d, "is_constant", is_constant);
  return finish(d);
}

static void loop_from_pieces(void) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT), first = enter(g, "first", x, 0);
  TF_Output limit = enter(g, "limit", constant(g, "ten", scalar(10)), 1);
  TF_OperationDescription* d = TF_NewOperation(g, "Merge", "merge");
  TF_AddInputList(d, OUTS(first, first), 2);
  TF_Output merged = finish(d), going = ADD(g, "LoopCond", "going", ADD(g, "Less", "test", merged, limit));
  TF_Output sides = ADD(g, "Switch", "switch", merged, going), last = ADD(g, "Exit", "last", sides);
  TF_Output next = ADD(g, "NextIteration", "next", ADD(g, "Square", "square", (TF_Output){sides.oper, 1}));
  OK(TF_UpdateEdge(g, next, (TF_Input){merged.oper, 1}, s));
  CHECK(run_once(g, x, 2, last) == 16 && run_once(g, x, 3, ADD(g, "Neg", "after", last)) == -81);
  TF_Session* session = session_of(g);
  TF_Buffer* options = TF_NewBufferFromString("\x10\x32", 2); /* timeout_in_ms: 50. Squaring 1 never reaches 10. */
  TF_Tensor *one = scalar(1), *got = NULL;
  GIVES(TF_DEADLINE_EXCEEDED, TF_SessionRun(session, options, &x, &one, 1, &last, &got, 1, NULL, 0, NULL, s));
  CHECK(!got && run(session, x, 2, last) == 16);
  TF_DeleteTensor(one), TF_DeleteBuffer(options), TF_DeleteSession(session, s);
  TF_Graph* copy = copy_of(g);
  CHECK(run_once(copy, OUT(TF_GraphOperationByName(copy, "x")), 2, OUT(TF_GraphOperationByName(copy, "last"))) == 16);
  TF_DeleteGraph(g), TF_DeleteGraph(copy);
}

static void custom_op(const char* path) {
  TF_Library* library;
  OK(library = TF_LoadLibrary(path, s));
  CHECK(TF_GetOpList(library).length > 100);
  TFE_TensorHandle* m = handle_of(square());
  TFE_Op* op = eager_op("SoftShrink", m, NULL);
  TFE_OpSetAttrFloat(op, "threshold", 1.5f);
  CHECK(element(execute(op), 3) == 2.5f);
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT), y = ADD(g, "SoftShrink", "y", x);
  CHECK(run_once(g, x, -2, y) == -1.5f);
  GIVES(TF_NOT_FOUND, TF_AddGradients(g, &y, 1, &x, 1, NULL, s, &y));
  TFE_DeleteTensorHandle(m), TF_DeleteGraph(g), TF_DeleteLibraryHandle(library);
}

/* The library still works while the program exits. */
static void at_exit(void) {
  TFE_TensorHandle* m = handle_of(square());
  CHECK(element(execute(eager_op("Neg", m, NULL)), 0) == -1);
  printf("%d of %d checks failed\n", failures, checks);
}

int main(int argc, char** argv) {
  atexit(at_exit), signal(SIGINT, SIG_DFL);
  s = TF_NewStatus();
  context = TFE_NewContext(TFE_NewContextOptions(), s);
  mistakes(), absent_ops(), gradients_through_functions(), loop_from_pieces(), custom_op(argv[1]);
  CHECK(signal(SIGINT, SIG_DFL) == SIG_DFL);
  return failures != 0;
}
