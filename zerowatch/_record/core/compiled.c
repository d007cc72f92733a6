/* The per-event path. twin.py is the same in Python, and says what each field means.
 *
 * A Shortcut handles only the usual case of the wrapper that it stands in for. Before it has changed anything, it
 * hands every other case to that wrapper, so the two cannot differ there. It needs the GIL and Python's stable ABI,
 * and knows torch only through Python calls. Py_RETURN_NONE is avoided: in the headers of 3.12 and 3.13 it takes no
 * reference, and a wheel that was built there would crash 3.10 and 3.11.
 */
#define Py_LIMITED_API 0x030A0000
#include <Python.h>
#include <structmember.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <time.h>

/* As in _format/layout.py. */
enum { FORWARD = 1, FORWARD_END, BACKWARD, BACKWARD_END, RECOMPUTE, RECOMPUTE_END };
#define SIZE_SHIFT 24
#define SIZE_MASK ((UINT64_C(1) << 39) - 1)

static PyObject *RingType, *TracerType, *MethodType, *RaiseIfInterruption, *NO_ARGUMENTS, *ZERO, *NUMEL, *DTYPE, *DS_ID;

static uint64_t nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

/* Each type begins with its references, so that one function of each kind serves all three. */
static int visit_references(PyObject *self, int count, visitproc visit, void *arg) {
    for (int i = 0; i < count; i++) Py_VISIT(((PyObject **)(self + 1))[i]);
    Py_VISIT(Py_TYPE(self));
    return 0;
}

static int clear_references(PyObject *self, int count) {
    for (int i = 0; i < count; i++) Py_CLEAR(((PyObject **)(self + 1))[i]);
    return 0;
}

static void free_object(PyObject *self, int count) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    clear_references(self, count);
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

#define COLLECTED(Type, first_value)                                                                            \
    enum { Type##_references = (offsetof(Type, first_value) - sizeof(PyObject)) / sizeof(PyObject *) };         \
    static int Type##_traverse(PyObject *self, visitproc visit, void *arg) {                                    \
        return visit_references(self, Type##_references, visit, arg);                                           \
    }                                                                                                           \
    static int Type##_clear(PyObject *self) { return clear_references(self, Type##_references); }               \
    static void Type##_dealloc(PyObject *self) { free_object(self, Type##_references); }
#define COLLECTED_SLOTS(Type) \
    {Py_tp_traverse, Type##_traverse}, {Py_tp_clear, Type##_clear}, {Py_tp_dealloc, Type##_dealloc}

/* ---- Ring ---- */

typedef struct {
    PyObject_HEAD
    PyObject *memory; /* keeps the mapping open */
    PyObject *on_full;
    uint64_t *words;
    unsigned long long count, taken, last_slot, longest, key;
} Ring;
COLLECTED(Ring, words)

static inline void store(Ring *ring, uint64_t code) {
    uint64_t number = ++ring->count, moment = nanoseconds(CLOCK_REALTIME);
    uint64_t *slot = ring->words + 4 * (number & ring->last_slot);
    slot[0] = number;
    slot[1] = moment;
    slot[2] = code;
    slot[3] = number ^ moment ^ code;
    uint64_t key = (ring->key ^ code) * UINT64_C(0x9E3779B97F4A7C15) + 1;
    ring->key = key ^ key >> 29;
}

/* The stable ABI of 3.10 has no buffers, so ctypes finds the address. Its object pins the mapping. */
static PyObject *pin(PyObject *memory, void **address) {
    PyObject *ctypes = PyImport_ImportModule("ctypes");
    PyObject *byte = ctypes ? PyObject_GetAttrString(ctypes, "c_char") : NULL;
    PyObject *pinned = byte ? PyObject_CallMethod(byte, "from_buffer", "(O)", memory) : NULL;
    PyObject *number = pinned ? PyObject_CallMethod(ctypes, "addressof", "(O)", pinned) : NULL;
    *address = number ? PyLong_AsVoidPtr(number) : NULL;
    if (!*address) Py_CLEAR(pinned);
    Py_XDECREF(number);
    Py_XDECREF(byte);
    Py_XDECREF(ctypes);
    return pinned;
}

static PyObject *Ring_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *memory, *on_full;
    Py_ssize_t longest;
    void *address;
    if (!PyArg_ParseTuple(args, "OnO", &memory, &longest, &on_full)) return NULL;
    Py_ssize_t bytes = PyObject_Length(memory), slots = bytes / 32;
    if (bytes < 0) return NULL;
    if (slots < 1 || slots & (slots - 1)) return PyErr_Format(PyExc_ValueError, "the slots must be a power of two");
    PyObject *pinned = pin(memory, &address);
    if (!pinned) return NULL;
    Ring *ring = (Ring *)PyType_GenericAlloc(type, 0);
    if (!ring) {
        Py_DECREF(pinned);
        return NULL;
    }
    ring->memory = pinned;
    ring->on_full = Py_NewRef(on_full);
    ring->words = address;
    ring->last_slot = (uint64_t)slots - 1;
    ring->longest = (uint64_t)longest;
    return (PyObject *)ring;
}

static PyObject *Ring_emit(Ring *ring, PyObject *argument) {
    uint64_t code = PyLong_AsUnsignedLongLong(argument);
    if (code == (uint64_t)-1 && PyErr_Occurred()) return NULL;
    if (!ring->memory) return Py_NewRef(Py_None); /* the collector has cleared it */
    store(ring, code);
    if (ring->count - ring->taken >= ring->longest) return PyObject_CallNoArgs(ring->on_full);
    return Py_NewRef(Py_None);
}

static PyObject *Ring_take(Ring *ring, PyObject *unused) {
    unsigned long long first = ring->taken, key = ring->key;
    ring->taken = ring->count;
    ring->key = 0;
    return Py_BuildValue("KKK", first, ring->count, key);
}

static PyMethodDef Ring_methods[] = {
    {"emit", (PyCFunction)Ring_emit, METH_O, NULL}, {"take", (PyCFunction)Ring_take, METH_NOARGS, NULL}, {NULL}};
static PyMemberDef Ring_members[] = {
    {"count", T_ULONGLONG, offsetof(Ring, count), READONLY},
    {"taken", T_ULONGLONG, offsetof(Ring, taken), READONLY},
    {NULL}};
static PyType_Slot Ring_slots[] = {
    {Py_tp_new, Ring_new}, {Py_tp_methods, Ring_methods}, {Py_tp_members, Ring_members}, COLLECTED_SLOTS(Ring), {0}};

/* ---- Tracer ---- */

/* Between two events the caches go cold, and a dict costs six misses where this costs one. */
#define CACHED_MODULES 4096
typedef struct {
    PyObject *module; /* only compared, and forgotten before it is freed */
    uint32_t code, is_root;
} CachedModule;

typedef struct {
    PyObject_HEAD
    PyObject *ring, *modules, *roots, *fetched, *lanes, *calls;
    long depth;
    unsigned long fetching_thread, timed_thread;
    double waited_for_weights, waited_otherwise;
    char do_all_prefetch, times_fetches, is_watched, is_in_update, is_in_gather, may_recompute;
    char counts_gradients, has_collective_raised, has_cached;
    CachedModule cache[CACHED_MODULES];
} Tracer;
COLLECTED(Tracer, depth)

#define FIELD(name, type) {#name, type, offsetof(Tracer, name), 0}
static PyMemberDef Tracer_members[] = {
    FIELD(ring, T_OBJECT), FIELD(modules, T_OBJECT), FIELD(roots, T_OBJECT), FIELD(fetched, T_OBJECT),
    FIELD(lanes, T_OBJECT), FIELD(calls, T_OBJECT), FIELD(depth, T_LONG), FIELD(fetching_thread, T_ULONG),
    FIELD(timed_thread, T_ULONG), FIELD(waited_for_weights, T_DOUBLE), FIELD(waited_otherwise, T_DOUBLE),
    FIELD(do_all_prefetch, T_BOOL), FIELD(times_fetches, T_BOOL), FIELD(is_watched, T_BOOL),
    FIELD(is_in_update, T_BOOL), FIELD(is_in_gather, T_BOOL), FIELD(may_recompute, T_BOOL),
    FIELD(counts_gradients, T_BOOL), FIELD(has_collective_raised, T_BOOL), {NULL}};

static PyObject *Tracer_forget_modules(Tracer *tracer, PyObject *unused) {
    if (tracer->has_cached) memset(tracer->cache, 0, sizeof tracer->cache);
    tracer->has_cached = 0;
    return Py_NewRef(Py_None);
}

static PyMethodDef Tracer_methods[] = {{"forget_modules", (PyCFunction)Tracer_forget_modules, METH_NOARGS}, {NULL}};
static PyType_Slot Tracer_slots[] = {
    {Py_tp_new, PyType_GenericNew}, {Py_tp_members, Tracer_members}, {Py_tp_methods, Tracer_methods},
    COLLECTED_SLOTS(Tracer), {0}};

/* NULL unless it can take an event without ending its piece. */
static inline Ring *open_ring(Tracer *tracer) {
    Ring *ring = (Ring *)tracer->ring;
    if (!ring || (PyObject *)Py_TYPE(tracer->ring) != RingType || !ring->memory) return NULL;
    return ring->count - ring->taken + 1 < ring->longest ? ring : NULL;
}

/* These return a borrowed reference, or NULL with or without an exception. */
static PyObject *look_up(PyObject *table, PyObject *key) {
    PyObject *value = key && table && PyDict_CheckExact(table) ? PyDict_GetItemWithError(table, key) : NULL;
    Py_XDECREF(key);
    return value;
}

static PyObject *by_identity(PyObject *table, PyObject *object) { return look_up(table, PyLong_FromVoidPtr(object)); }

static CachedModule *find_module(Tracer *tracer, PyObject *module) {
    CachedModule *entry = &tracer->cache[((uintptr_t)module * UINT64_C(0x9E3779B97F4A7C15) >> 40) % CACHED_MODULES];
    if (entry->module == module) return entry;
    PyObject *code = by_identity(tracer->modules, module);
    int is_root = code && PyLong_CheckExact(code) && tracer->roots ? PySet_Contains(tracer->roots, code) : -1;
    if (is_root < 0) return NULL;
    *entry = (CachedModule){module, (uint32_t)PyLong_AsUnsignedLongMask(code), (uint32_t)is_root};
    tracer->has_cached = 1;
    return entry;
}

/* ---- Shortcut ---- */

typedef struct Shortcut Shortcut;
typedef PyObject *(*Handler)(Shortcut *, Tracer *, PyObject *);
struct Shortcut {
    PyObject_HEAD
    PyObject *tracer, *original, *graph_task, *twin, *on_wait, *owner, *tensor, *operation, *dict;
    Handler handle;
    Py_ssize_t measured;
    int is_forward;
};
COLLECTED(Shortcut, handle)

/* Clears the pending exception, unless it is the job's own: under a torch mode even `numel` runs Python. */
static int clear_own_fault(void) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return 0;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    PyObject *result = PyObject_CallFunctionObjArgs(RaiseIfInterruption, error, NULL);
    int is_own = result != NULL;
    Py_XDECREF(result);
    Py_XDECREF(traceback);
    Py_XDECREF(error);
    Py_XDECREF(type);
    return is_own;
}

static PyObject *unusual(Shortcut *self, PyObject *args) {
    if (PyErr_Occurred() && !clear_own_fault()) return NULL; /* the twin meets a fault again, and turns its probe off */
    return PyObject_Call(self->twin, args, NULL);
}

/* 1 inside autograd's engine, 0 outside, and -1 on an error. */
static int is_in_backward(Shortcut *self) {
    PyObject *task = PyObject_Call(self->graph_task, NO_ARGUMENTS, NULL);
    if (!task) return -1;
    long number = PyLong_AsLong(task);
    Py_DECREF(task);
    return number != -1 ? 1 : PyErr_Occurred() ? -1 : 0;
}

/* The event for a module's entry, or 0. An exit's kind is one more. */
static uint64_t module_event(Shortcut *self, Tracer *tracer, PyObject *args, int is_entry) {
    if (PyTuple_Size(args) != 2 || tracer->is_watched || tracer->times_fetches) return 0;
    int recomputes = self->is_forward && (!tracer->depth || tracer->may_recompute) ? is_in_backward(self) : 0;
    CachedModule *module = recomputes < 0 ? NULL : find_module(tracer, PyTuple_GetItem(args, 1));
    if (!module) return 0;
    if (!self->is_forward) return module->code | BACKWARD;
    if (recomputes) return module->code | RECOMPUTE;
    return is_entry && (!tracer->depth || module->is_root) ? 0 : module->code | FORWARD; /* 0 begins a pass */
}

static PyObject *enter_module(Shortcut *self, Tracer *tracer, PyObject *args) {
    uint64_t event = module_event(self, tracer, args, 1);
    Ring *ring = open_ring(tracer);
    if (!event || !ring) return unusual(self, args);
    tracer->may_recompute |= !self->is_forward;
    tracer->depth += (event & 0xF) == FORWARD;
    store(ring, event);
    tracer->fetching_thread = PyThread_get_thread_ident();
    uint64_t start = tracer->do_all_prefetch ? 0 : nanoseconds(CLOCK_MONOTONIC);
    PyObject *result = PyObject_Call(self->original, args, NULL);
    int has_fetched = tracer->fetched && tracer->fetched != Py_None;
    tracer->fetching_thread = 0;
    Py_CLEAR(tracer->fetched);
    if (result && start && has_fetched) {
        double seconds = (double)(nanoseconds(CLOCK_MONOTONIC) - start) / 1e9;
        PyObject *counted = PyObject_CallFunction(self->on_wait, "Od", PyTuple_GetItem(args, 0), seconds);
        if (!counted) Py_CLEAR(result);
        Py_XDECREF(counted);
    }
    return result;
}

static PyObject *leave_module(Shortcut *self, Tracer *tracer, PyObject *args) {
    uint64_t event = module_event(self, tracer, args, 0);
    Ring *ring = open_ring(tracer);
    if (!event || !ring) return unusual(self, args);
    tracer->depth -= (event & 0xF) == FORWARD && tracer->depth;
    store(ring, event + 1);
    return PyObject_Call(self->original, args, NULL);
}

static PyObject *tag_fetched(Shortcut *self, Tracer *tracer, PyObject *args) {
    PyObject *given = PyTuple_Size(args) == 2 && tracer->fetching_thread ? PyTuple_GetItem(args, 1) : NULL;
    if (!given || !PyList_CheckExact(given)) return unusual(self, args);
    PyObject *ids = PyList_GetSlice(given, 0, PY_SSIZE_T_MAX);
    int has_failed = !ids;
    for (Py_ssize_t i = 0; !has_failed && i < PyList_Size(ids); i++) {
        PyObject *id = PyObject_GetAttr(PyList_GetItem(ids, i), DS_ID);
        has_failed = !id || PyList_SetItem(ids, i, id) < 0;
    }
    PyObject *fetched = has_failed || PyList_Sort(ids) < 0 ? NULL : PyList_AsTuple(ids);
    Py_XDECREF(ids);
    if (!fetched) return unusual(self, args);
    PyObject *earlier = tracer->fetched;
    tracer->fetched = fetched;
    Py_XDECREF(earlier);
    return PyObject_Call(self->original, args, NULL);
}

/* The event for a known collective of DeepSpeed's own on one plain tensor, or 0. */
static uint64_t collective_event(Shortcut *self, Tracer *tracer, PyObject *args) {
    if (PyTuple_Size(args) <= self->measured) return 0;
    PyObject *group = PyTuple_GetItem(args, 0), *whole = PyTuple_GetItem(args, self->measured);
    if ((PyObject *)Py_TYPE(group) != self->owner) return 0;
    if (PyList_CheckExact(whole) && PyList_Size(whole) == 1) whole = PyList_GetItem(whole, 0);
    if ((PyObject *)Py_TYPE(whole) != self->tensor) return 0;
    if (tracer->fetching_thread != PyThread_get_thread_ident()) {
        if (!tracer->is_in_update || (tracer->fetched && tracer->fetched != Py_None)) return 0;
    }
    Py_INCREF(whole);
    PyObject *dtype = PyObject_GetAttr(whole, DTYPE);
    PyObject *size = dtype ? PyObject_CallMethodObjArgs(whole, NUMEL, NULL) : NULL;
    PyObject *lane = size && PyLong_CheckExact(size) ? by_identity(tracer->lanes, group) : NULL;
    uint64_t event = 0;
    if (lane && PyTuple_CheckExact(lane) && PyTuple_Size(lane) == 2) {
        /* Making the key can collect garbage, and a finaliser or another thread can then drop either of these. */
        PyObject *name = Py_NewRef(PyTuple_GetItem(lane, 1));
        PyObject *fetched = Py_NewRef(tracer->fetched ? tracer->fetched : Py_None);
        PyObject *key = PyTuple_Pack(6, name, self->operation, dtype, fetched, ZERO, Py_None);
        Py_DECREF(fetched);
        Py_DECREF(name);
        PyObject *code = look_up(tracer->calls, key);
        if (code && PyLong_CheckExact(code)) {
            event = PyLong_AsUnsignedLongLongMask(code) | (PyLong_AsUnsignedLongLongMask(size) & SIZE_MASK) << SIZE_SHIFT;
        }
    }
    Py_XDECREF(size);
    Py_XDECREF(dtype);
    Py_DECREF(whole);
    return event;
}

static PyObject *issue_collective(Shortcut *self, Tracer *tracer, PyObject *args) {
    uint64_t event = collective_event(self, tracer, args);
    Ring *ring = open_ring(tracer);
    if (!event || !ring) return unusual(self, args);
    store(ring, event);
    PyObject *result = PyObject_Call(self->original, args, NULL);
    tracer->has_collective_raised |= !result;
    return result;
}

static PyObject *time_wait(Shortcut *self, Tracer *tracer, PyObject *args) {
    if (!PyTuple_Size(args) || (PyObject *)Py_TYPE(PyTuple_GetItem(args, 0)) != self->owner) return unusual(self, args);
    uint64_t start = nanoseconds(CLOCK_MONOTONIC);
    PyObject *result = PyObject_Call(self->original, args, NULL);
    if (result && tracer->timed_thread == PyThread_get_thread_ident()) {
        int is_for_weights = tracer->fetching_thread || tracer->is_in_gather;
        *(is_for_weights ? &tracer->waited_for_weights : &tracer->waited_otherwise) +=
            (double)(nanoseconds(CLOCK_MONOTONIC) - start) / 1e9;
    }
    return result;
}

static PyObject *reduce_gradients(Shortcut *self, Tracer *tracer, PyObject *args) {
    return PyObject_Call(tracer->counts_gradients ? self->twin : self->original, args, NULL);
}

static PyObject *Shortcut_call(Shortcut *self, PyObject *args, PyObject *kwargs) {
    PyObject *tracer = self->tracer;
    if (!self->twin || !self->original) return PyErr_Format(PyExc_ReferenceError, "the wrapper has been collected");
    if (!tracer || (PyObject *)Py_TYPE(tracer) != TracerType || (kwargs && PyDict_Size(kwargs))) {
        return PyObject_Call(self->twin, args, kwargs);
    }
    Py_INCREF(tracer); /* the probe may be turned off during the call */
    PyObject *result = self->handle(self, (Tracer *)tracer, args);
    Py_DECREF(tracer);
    return result;
}

static PyObject *Shortcut_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    static const struct { const char *name; Handler handle; } kinds[] = {
        {"enter", enter_module}, {"leave", leave_module}, {"fetch", tag_fetched},
        {"collective", issue_collective}, {"wait", time_wait}, {"gradients", reduce_gradients}, {NULL, NULL}};
    static char *names[] = {"", "", "", "is_forward", "graph_task", "on_wait", "owner", "tensor", "operation",
                            "measured", NULL};
    const char *name;
    PyObject *twin, *original, *graph_task = Py_None, *on_wait = Py_None, *owner = Py_None, *tensor = Py_None;
    PyObject *operation = Py_None;
    Py_ssize_t measured = 0;
    int is_forward = 0, kind = 0;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "sOO|$pOOOOOn", names, &name, &twin, &original, &is_forward,
                                     &graph_task, &on_wait, &owner, &tensor, &operation, &measured)) {
        return NULL;
    }
    while (kinds[kind].name && strcmp(kinds[kind].name, name)) kind++;
    if (!kinds[kind].name || measured < 0) return PyErr_Format(PyExc_ValueError, "there is no such shortcut");
    Shortcut *self = (Shortcut *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->handle = kinds[kind].handle;
    self->twin = Py_NewRef(twin);
    self->original = Py_NewRef(original);
    self->graph_task = Py_NewRef(graph_task);
    self->on_wait = Py_NewRef(on_wait);
    self->owner = Py_NewRef(owner);
    self->tensor = Py_NewRef(tensor);
    self->operation = Py_NewRef(operation);
    self->measured = measured + 1; /* after the group */
    self->is_forward = is_forward;
    return (PyObject *)self;
}

static PyObject *Shortcut_bind(PyObject *self, PyObject *instance, PyObject *type) {
    if (!instance || instance == Py_None) return Py_NewRef(self);
    return PyObject_CallFunctionObjArgs(MethodType, self, instance, NULL);
}

/* Like a function, it is pickled by its name, and a copy of it is itself. */
static PyObject *Shortcut_reduce(PyObject *self, PyObject *unused) { return PyObject_GetAttrString(self, "__qualname__"); }

static PyMethodDef Shortcut_methods[] = {{"__reduce__", Shortcut_reduce, METH_NOARGS, NULL}, {NULL}};
static PyMemberDef Shortcut_members[] = {
    {"tracer", T_OBJECT, offsetof(Shortcut, tracer), 0},
    {"__dictoffset__", T_PYSSIZET, offsetof(Shortcut, dict), READONLY},
    {NULL}};
static PyGetSetDef Shortcut_attributes[] = {{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict}, {NULL}};
static PyType_Slot Shortcut_slots[] = {
    {Py_tp_new, Shortcut_new}, {Py_tp_call, Shortcut_call}, {Py_tp_descr_get, Shortcut_bind},
    {Py_tp_methods, Shortcut_methods}, {Py_tp_members, Shortcut_members}, {Py_tp_getset, Shortcut_attributes},
    COLLECTED_SLOTS(Shortcut), {0}};

/* ---- The module ---- */

static PyObject *add_type(PyObject *module, const char *name, int size, unsigned flags, PyType_Slot *slots) {
    flags |= Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE;
    PyType_Spec spec = {name, size, 0, flags, slots};
    PyObject *type = PyType_FromSpec(&spec);
    if (type && PyModule_AddObjectRef(module, strrchr(name, '.') + 1, type) < 0) Py_CLEAR(type);
    return type;
}

#define NAMED(type) "zerowatch._record.core.compiled." #type, sizeof(type)
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "compiled", NULL, -1};

PyMODINIT_FUNC PyInit_compiled(void) {
    PyObject *module = PyModule_Create(&definition), *types = module ? PyImport_ImportModule("types") : NULL;
    PyObject *interruptions = types ? PyImport_ImportModule("zerowatch._interruptions") : NULL;
    int is_ready = interruptions && (MethodType = PyObject_GetAttrString(types, "MethodType"))
        && (RaiseIfInterruption = PyObject_GetAttrString(interruptions, "raise_if_interruption"))
        && (NO_ARGUMENTS = PyTuple_New(0)) && (ZERO = PyLong_FromLong(0))
        && (NUMEL = PyUnicode_InternFromString("numel")) && (DTYPE = PyUnicode_InternFromString("dtype"))
        && (DS_ID = PyUnicode_InternFromString("ds_id"))
        && (RingType = add_type(module, NAMED(Ring), 0, Ring_slots))
        && (TracerType = add_type(module, NAMED(Tracer), 0, Tracer_slots))
        && add_type(module, NAMED(Shortcut), Py_TPFLAGS_METHOD_DESCRIPTOR, Shortcut_slots);
    Py_XDECREF(interruptions);
    Py_XDECREF(types);
    if (!is_ready) Py_CLEAR(module);
    return module;
}
