// The loops as a Python module, named VARIANT. The build compiles this file once for each instruction set.
// Types and layouts are checked here. Shapes are the caller's to get right.

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <Python.h>
#include <numpy/arrayobject.h>

#include "vectors.h"
#include "functions.h"
#include "arrays.h"

#include "threads.c"
#include "pointwise.c"
#include "tiles.c"
#include "products.c"
#include "rows.c"
#include "totals.c"
#include "labels.c"
#include "sparse.c"
#include "updates.c"
#include "gates.c"
#include "pooling.c"
#include "attention.c"
#include "twister.c"
#include "xla.c"
#include "allocator.c"

// A letter for each argument. In capitals it is written to. None stands for an absent array.
//   a: float32, bfloat16 or bytes, with any strides      s: float32, with any strides      n: a number
//   f: contiguous float32      b: contiguous bytes      i: contiguous int64
// An array that is only read is converted to `s` or `f` if need be.
typedef struct {
    const char *name, *letters;
    Loop *loop;
} Entry;

#define ENTRY(name, letters) {#name, letters, name}
static const Entry entries[] = {
    ENTRY(set_threads, "n"),
    ENTRY(copy, "Aa"),
    ENTRY(multiply, "Fsafnn"),
    ENTRY(softmax, "Ff"),
    ENTRY(log_softmax, "Ff"),
    ENTRY(softmax_gradient, "Fff"),
    ENTRY(log_softmax_gradient, "Fff"),
    ENTRY(normalize, "FFFfffn"),
    ENTRY(normalize_gradient, "Ffffff"),
    ENTRY(total_columns, "Ffffnff"),
    ENTRY(total_rows, "fFn"),
    ENTRY(total_squares, "Fnf"),
    ENTRY(add_rows, "Fif"),
    ENTRY(sparse_multiply, "Fiiffn"),
    ENTRY(sampled_multiply, "Fiiff"),
    ENTRY(label_loss, "Fsinn"),
    ENTRY(label_loss_gradient, "Ffinn"),
    ENTRY(adam, "fffffFFF"),
    ENTRY(sgd, "ffffFF"),
    ENTRY(lstm, "fffFF"),
    ENTRY(lstm_gradient, "fffffFF"),
    ENTRY(gru, "fffF"),
    ENTRY(gru_gradient, "ffffFFF"),
    ENTRY(max_pool, "FBfi"),
    ENTRY(max_pool_gradient, "fbFi"),
    ENTRY(twist, "BB"),
    ENTRY(are_below, "Bbn"),
    ENTRY(attend, "saaaannnS"),
    ENTRY(attend_gradient, "sssaannnsSSS"),
};

// For fewer elements, handing over the GIL would take a noticeable part of the time.
#define ELEMENTS_WITH_GIL 8192

static PyArray_Descr *bfloat16;

static Type type_of(PyArrayObject *array) {
    int number = PyArray_TYPE(array);
    if (!PyArray_ISNOTSWAPPED(array)) return ABSENT;
    if (number == NPY_FLOAT32) return FLOAT32;
    if (number == bfloat16->type_num) return BFLOAT16;
    if (number == NPY_BOOL || number == NPY_UINT8 || number == NPY_INT8) return BYTE;
    return PyTypeNum_ISSIGNED(number) && PyArray_ITEMSIZE(array) == 8 ? INT64 : ABSENT;
}

static bool view_number(Array *view, PyObject *number) {
    view->number = PyFloat_AsDouble(number);
    view->rounded = view->number;
    view->data = (char *)&view->rounded;
    view->type = FLOAT32;
    view->rank = 0;
    view->size = 1;
    return view->number != -1 || !PyErr_Occurred();
}

static bool view_array(Array *view, PyObject *object) {
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_Check(object) || PyArray_NDIM(array) > MOST_AXES || !(view->type = type_of(array))) {
        PyErr_Format(PyExc_TypeError, "A compiled loop cannot take this %s", Py_TYPE(object)->tp_name);
        return false;
    }
    view->data = PyArray_BYTES(array);
    view->rank = PyArray_NDIM(array);
    view->size = 1;
    for (int axis = 0; axis < view->rank; axis++) {
        view->size *= view->shape[axis] = PyArray_DIM(array, axis);
        view->strides[axis] = view->shape[axis] == 1 ? 0 : PyArray_STRIDE(array, axis) / bytes_of(view->type);
    }
    return true;
}

// `*copy` gets what the caller must free.
static bool view_argument(Array *view, PyObject *object, char letter, void **copy) {
    if (letter == 'n') return view_number(view, object);
    if (object == Py_None) {
        view->data = NULL;
        view->type = ABSENT;
        view->rank = view->size = 0;
        return true;
    }
    if (!view_array(view, object)) return false;
    char kind = letter | 0x20;
    Type wanted = kind == 'b' ? BYTE : kind == 'i' ? INT64 : FLOAT32;
    bool has_type = kind == 'a' ? view->type != INT64 : view->type == wanted;
    bool fits = has_type && (kind == 'a' || kind == 's' || PyArray_IS_C_CONTIGUOUS((PyArrayObject *)object));
    if (fits && (letter == kind || PyArray_ISWRITEABLE((PyArrayObject *)object))) return true;
    if ((letter != 'f' && letter != 's') || view->type == INT64) {
        PyErr_Format(PyExc_TypeError, "A compiled loop cannot take this array for '%c'", letter);
        return false;
    }
    *copy = widen(view);
    if (!*copy) PyErr_NoMemory();
    return *copy != NULL;
}

static PyObject *call_loop(PyObject *capsule, PyObject *const *objects, Py_ssize_t count) {
    const Entry *entry = PyCapsule_GetPointer(capsule, NULL);
    if (count != (Py_ssize_t)strlen(entry->letters))
        return PyErr_Format(PyExc_TypeError, "%s takes '%s'", entry->name, entry->letters);
    Array arguments[MOST_ARGUMENTS];
    void *copies[MOST_ARGUMENTS] = {NULL};
    bool works = true;
    long size = 0;
    for (int i = 0; i < count && works; i++) {
        works = view_argument(&arguments[i], objects[i], entry->letters[i], &copies[i]);
        if (works) size += arguments[i].size;
    }
    if (works) {
        PyThreadState *state = size > ELEMENTS_WITH_GIL ? PyEval_SaveThread() : NULL;
        works = entry->loop(arguments);
        if (state) PyEval_RestoreThread(state);
        if (!works) PyErr_NoMemory();
    }
    for (int i = 0; i < count; i++) free(copies[i]);
    return works ? Py_NewRef(Py_None) : NULL;
}

// A new array for the result of a formula. Its axes lie in memory as do those of the first operand that spans them all.
static PyObject *result_for(const Array *operands, int count, PyArray_Descr *type) {
    npy_intp shape[MOST_AXES], strides[MOST_AXES];
    int rank = 0;
    for (int each = 0; each < count; each++) rank = greater(rank, operands[each].rank);
    for (int axis = 0; axis < rank; axis++) shape[axis] = 1;
    for (int each = 0; each < count; each++) {
        for (int own = 0, axis = rank - operands[each].rank; axis < rank; own++, axis++) {
            if (operands[each].shape[own] == 1 || operands[each].shape[own] == shape[axis]) continue;
            if (shape[axis] != 1)
                return PyErr_Format(PyExc_ValueError, "The operands of a compiled loop do not broadcast");
            shape[axis] = operands[each].shape[own];
        }
    }
    const Array *model = NULL;
    for (int each = count - 1; each >= 0; each--) {
        bool spans = operands[each].rank == rank;
        for (int axis = 0; axis < rank && spans; axis++) spans = shape[axis] == 1 || operands[each].strides[axis] > 0;
        if (spans) model = &operands[each];
    }
    for (int axis = 0; axis < rank && model; axis++) {
        strides[axis] = PyDataType_ELSIZE(type);
        for (int other = 0; other < rank; other++) {
            long own = model->strides[axis];
            long theirs = model->strides[other];
            bool is_inner = shape[axis] == 1 ? other > axis : theirs < own || (theirs == own && other > axis);
            if (is_inner) strides[axis] *= greater(shape[other], 1);
        }
    }
    Py_INCREF(type);
    return PyArray_NewFromDescr(&PyArray_Type, type, rank, shape, model ? strides : NULL, NULL, 0, NULL);
}

// The operands are arrays and numbers. The result has the dtype of the first array of floats.
static PyObject *call_formula(PyObject *capsule, PyObject *const *objects, Py_ssize_t count) {
    const Formula *formula = PyCapsule_GetPointer(capsule, NULL);
    if (count != formula->operands)
        return PyErr_Format(PyExc_TypeError, "%s takes %d operands", formula->name, formula->operands);
    Array arrays[1 + MOST_OPERANDS];
    PyArray_Descr *type = NULL;
    for (int i = 0; i < count; i++) {
        PyArrayObject *array = PyArray_Check(objects[i]) ? (PyArrayObject *)objects[i] : NULL;
        Type own = array ? type_of(array) : ABSENT;
        bool is_float = own == FLOAT32 || own == BFLOAT16;
        bool is_array = is_float || (array && PyArray_NDIM(array));
        if (!view_argument(&arrays[1 + i], objects[i], is_array ? 'a' : 'n', NULL)) return NULL;
        if (is_float && !type) type = PyArray_DESCR(array);
    }
    if (!type) return PyErr_Format(PyExc_TypeError, "%s needs an array of floats", formula->name);
    PyObject *result = result_for(arrays + 1, count, type);
    if (!result || !view_array(arrays, result)) {
        Py_XDECREF(result);
        return NULL;
    }
    PyThreadState *state = arrays->size > ELEMENTS_WITH_GIL ? PyEval_SaveThread() : NULL;
    apply_formula(formula, arrays);
    if (state) PyEval_RestoreThread(state);
    return result;
}

#define COUNT_OF(list) (int)(sizeof list / sizeof *list)

static bool add_object(PyObject *module, const char *name, PyObject *object) {
    bool is_added = !PyModule_AddObjectRef(module, name, object);
    Py_XDECREF(object);
    return is_added;
}

static bool add_function(PyObject *module, const char *name, void *call, const void *subject) {
    static PyMethodDef definitions[COUNT_OF(entries) + COUNT_OF(formulas)];
    static PyMethodDef *next = definitions;
    *next = (PyMethodDef){name, call, METH_FASTCALL, NULL};
    PyObject *capsule = PyCapsule_New((void *)subject, NULL, NULL);
    PyObject *function = capsule ? PyCFunction_New(next++, capsule) : NULL;
    Py_XDECREF(capsule);
    return add_object(module, name, function);
}

#define TEXT(name) #name
#define NAME_OF(name) TEXT(name)

static __attribute__((noinline)) PyObject *make_module(void) {
    static PyMethodDef methods[] = {
        {"align_arrays", align_arrays, METH_NOARGS, NULL}, {"begin_with", begin_with, METH_O, NULL}, {NULL}
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, NAME_OF(VARIANT), NULL, -1, methods};
    if (PyArray_ImportNumPyAPI() < 0) return NULL;
    PyObject *types = PyImport_ImportModule("ml_dtypes");
    PyObject *half = types ? PyObject_GetAttrString(types, "bfloat16") : NULL;
    PyObject *module = half && PyArray_DescrConverter(half, &bfloat16) ? PyModule_Create(&definition) : NULL;
    Py_XDECREF(types);
    Py_XDECREF(half);
    bool works = module && !pthread_atfork(NULL, NULL, forget_helpers);
    for (int i = 0; i < COUNT_OF(entries) && works; i++)
        works = add_function(module, entries[i].name, call_loop, &entries[i]);
    for (int i = 0; i < COUNT_OF(formulas) && works; i++)
        works = add_function(module, formulas[i].name, call_formula, &formulas[i]);
    works = works && add_object(module, "begin_for_xla", PyCapsule_New(begin_for_xla, NULL, NULL));
    works = works && add_object(module, "attend_for_xla", PyCapsule_New(attend_for_xla, NULL, NULL));
    works = works && add_object(module, "attend_gradient_for_xla", PyCapsule_New(attend_gradient_for_xla, NULL, NULL));
    if (!works) Py_CLEAR(module);
    return module;
}

#define JOINED(first, second) first##second
#define INITIALIZER(name) JOINED(PyInit_, name)

#if LANES > 4
__attribute__((target("arch=x86-64")))  // This must run where the rest cannot.
#endif
PyMODINIT_FUNC INITIALIZER(VARIANT)(void) {
#if LANES > 4
    bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || (LANES == 16 && !has_avx512))
        return PyErr_Format(PyExc_ImportError, "This processor cannot run " NAME_OF(VARIANT));
#endif
    return make_module();
}
