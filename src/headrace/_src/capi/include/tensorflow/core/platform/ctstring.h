/* Another name for the header that defines TF_TString. */
#ifndef HEADRACE_TENSORFLOW_CORE_PLATFORM_CTSTRING_H
#define HEADRACE_TENSORFLOW_CORE_PLATFORM_CTSTRING_H

#include "tsl/platform/ctstring.h"

#endif
