/* TF_TString, the element of a string tensor: 24 bytes that hold a short string or say where a longer one is.
   The low two bits of the first byte give its form, and the rest of the first field its size. */
#ifndef HEADRACE_TSL_PLATFORM_CTSTRING_H
#define HEADRACE_TSL_PLATFORM_CTSTRING_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "headrace needs a little-endian processor."
#endif

typedef enum TF_TString_Type {
  TF_TSTR_SMALL = 0,  /* In place. */
  TF_TSTR_LARGE = 1,  /* In memory from malloc, which the string owns. */
  TF_TSTR_OFFSET = 2, /* At a distance from the struct. */
  TF_TSTR_VIEW = 3,   /* In someone else's memory. */
  TF_TSTR_TYPE_MASK = 3
} TF_TString_Type;

enum { TF_TString_SmallCapacity = 22 };

/* Counts the views of some memory. */
typedef struct TStringOwnerCApi {
  void (*ref)(struct TStringOwnerCApi* self);
  bool (*unref)(struct TStringOwnerCApi* self);
  void* obj;
} TStringOwnerCApi;

typedef struct TF_TString {
  union {
    struct { uint8_t size; char str[TF_TString_SmallCapacity + 1]; } smll;
    struct { size_t size; size_t cap; char* ptr; } large;
    struct { uint32_t size; uint32_t offset; uint32_t count; } offset;
    struct { size_t size; const char* ptr; TStringOwnerCApi* owner_ref; } view;
    struct { uint8_t raw[24]; } raw;
  } u;
} TF_TString;

static inline void TF_TString_Init(TF_TString* s) { memset(s, 0, sizeof *s); }

static inline TF_TString_Type TF_TString_GetType(const TF_TString* s) {
  return (TF_TString_Type)(s->u.raw.raw[0] & TF_TSTR_TYPE_MASK);
}

static inline size_t TF_TString_GetSize(const TF_TString* s) {
  TF_TString_Type form = TF_TString_GetType(s);
  return (form == TF_TSTR_SMALL ? s->u.smll.size : form == TF_TSTR_OFFSET ? s->u.offset.size : s->u.large.size) >> 2;
}

static inline size_t TF_TString_GetCapacity(const TF_TString* s) {
  TF_TString_Type form = TF_TString_GetType(s);
  return form == TF_TSTR_SMALL ? (size_t)TF_TString_SmallCapacity : form == TF_TSTR_LARGE ? s->u.large.cap : 0;
}

static inline const char* TF_TString_GetDataPointer(const TF_TString* s) {
  TF_TString_Type form = TF_TString_GetType(s);
  if (form == TF_TSTR_OFFSET) return (const char*)s + s->u.offset.offset;
  return form == TF_TSTR_SMALL ? s->u.smll.str : form == TF_TSTR_LARGE ? s->u.large.ptr : s->u.view.ptr;
}

/* Leaves an empty string. */
static inline void TF_TString_Dealloc(TF_TString* s) {
  TF_TString_Type form = TF_TString_GetType(s);
  if (form == TF_TSTR_LARGE) free(s->u.large.ptr);
  if (form == TF_TSTR_VIEW && s->u.view.owner_ref) s->u.view.owner_ref->unref(s->u.view.owner_ref);
  TF_TString_Init(s);
}

/* Gives `s` memory of its own with room for `room` bytes and a zero, holding `size` bytes from `bytes`. */
static inline char* headrace_string_fill(TF_TString* s, const char* bytes, size_t size, size_t room) {
  TF_TString fresh;
  char* data = fresh.u.smll.str;
  TF_TString_Init(&fresh);
  if (room <= TF_TString_SmallCapacity) {
    fresh.u.smll.size = (uint8_t)(size << 2);
  } else {
    fresh.u.large.size = size << 2 | TF_TSTR_LARGE;
    fresh.u.large.cap = room | 15;
    data = fresh.u.large.ptr = (char*)malloc(fresh.u.large.cap + 1);
  }
  if (size) memcpy(data, bytes, size);
  data[size] = 0;
  TF_TString_Dealloc(s);
  *s = fresh;
  return (char*)TF_TString_GetDataPointer(s);
}

static inline void TF_TString_Copy(TF_TString* s, const char* bytes, size_t size) {
  headrace_string_fill(s, bytes, size, size);
}

static inline void TF_TString_Reserve(TF_TString* s, size_t room) {
  size_t size = TF_TString_GetSize(s);
  if (room > TF_TString_GetCapacity(s)) {
    headrace_string_fill(s, TF_TString_GetDataPointer(s), size, room > size ? room : size);
  }
}

static inline void TF_TString_ReserveAmortized(TF_TString* s, size_t room) {
  size_t present = TF_TString_GetCapacity(s);
  if (room > present) TF_TString_Reserve(s, room > 2 * present ? room : 2 * present);
}

static inline char* TF_TString_ResizeUninitialized(TF_TString* s, size_t size) {
  size_t old = TF_TString_GetSize(s);
  char* data = (char*)TF_TString_GetDataPointer(s);
  if (size <= TF_TString_SmallCapacity || size > TF_TString_GetCapacity(s)) {
    data = headrace_string_fill(s, data, old < size ? old : size, size);
  }
  if (size <= TF_TString_SmallCapacity) s->u.smll.size = (uint8_t)(size << 2);
  else s->u.large.size = size << 2 | TF_TSTR_LARGE;
  data[size] = 0;
  return data;
}

static inline char* TF_TString_Resize(TF_TString* s, size_t size, char filler) {
  size_t old = TF_TString_GetSize(s);
  char* data = TF_TString_ResizeUninitialized(s, size);
  if (size > old) memset(data + old, filler, size - old);
  return data;
}

static inline char* TF_TString_GetMutableDataPointer(TF_TString* s) {
  if (TF_TString_GetCapacity(s)) return (char*)TF_TString_GetDataPointer(s);
  return TF_TString_ResizeUninitialized(s, TF_TString_GetSize(s));
}

static inline void TF_TString_AppendN(TF_TString* s, const char* bytes, size_t size) {
  size_t old = TF_TString_GetSize(s);
  if (!size) return;
  TF_TString_ReserveAmortized(s, old + size);
  memcpy(TF_TString_ResizeUninitialized(s, old + size) + old, bytes, size);
}

static inline void TF_TString_Append(TF_TString* s, const TF_TString* other) {
  size_t size = TF_TString_GetSize(other);
  TF_TString_ReserveAmortized(s, TF_TString_GetSize(s) + size); /* First, since `other` may be `s`. */
  TF_TString_AppendN(s, TF_TString_GetDataPointer(other), size);
}

static inline void TF_TString_AssignViewWithOwner(
    TF_TString* s, const char* bytes, size_t size, TStringOwnerCApi* owner) {
  if (owner) owner->ref(owner);
  TF_TString_Dealloc(s);
  s->u.view.size = size << 2 | TF_TSTR_VIEW;
  s->u.view.ptr = bytes;
  s->u.view.owner_ref = owner;
}

static inline void TF_TString_AssignView(TF_TString* s, const char* bytes, size_t size) {
  TF_TString_AssignViewWithOwner(s, bytes, size, NULL);
}

/* Copies a string that owns its bytes, and makes another view of one that does not. */
static inline void TF_TString_Assign(TF_TString* s, const TF_TString* other) {
  const char* bytes = TF_TString_GetDataPointer(other);
  size_t size = TF_TString_GetSize(other);
  TStringOwnerCApi* owner = TF_TString_GetType(other) == TF_TSTR_VIEW ? other->u.view.owner_ref : NULL;
  if (s == other) return;
  if (TF_TString_GetCapacity(other)) TF_TString_Copy(s, bytes, size);
  else TF_TString_AssignViewWithOwner(s, bytes, size, owner);
}

static inline void TF_TString_Move(TF_TString* s, TF_TString* other) {
  if (s != other && TF_TString_GetType(other) == TF_TSTR_LARGE) {
    TF_TString_Dealloc(s);
    *s = *other;
    TF_TString_Init(other);
  } else {
    TF_TString_Assign(s, other);
  }
}

#endif
