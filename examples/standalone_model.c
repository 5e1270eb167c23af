/* Runs a built model, with no Python and no library but C's own.

     python examples/standalone_model.py build/saved
     headrace build model build/saved --name circle -o build
     cc examples/standalone_model.c build/circle.o -I build -lm -o build/circle
     build/circle 0.3 -0.4
*/

#include <stdio.h>
#include <stdlib.h>

#include "circle.h"

static char workspace[CIRCLE_WORKSPACE_BYTES];

int main(int count, char **arguments) {
  float point[CIRCLE_INPUT_POINTS_SIZE], inside[CIRCLE_OUTPUT_INSIDE_SIZE];
  if (count != 3) {
    fprintf(stderr, "usage: %s X Y\n", arguments[0]);
    return 2;
  }
  point[0] = strtof(arguments[1], NULL);
  point[1] = strtof(arguments[2], NULL);
  int status = circle_run(point, inside, workspace);
  if (status != 0) {
    fprintf(stderr, "%s\n", circle_message(status));
    return 1;
  }
  printf("%s the circle (%.3f)\n", inside[0] > 0.5f ? "inside" : "outside", inside[0]);
  return 0;
}
