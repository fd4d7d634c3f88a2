/* The two kinds of team that can work through a queue: workers of our own, and OpenMP's.
 *
 * OpenMP's idle threads hold on to their cores for a count of spins, which the whole process
 * shares. A long one starves BLAS, and a short one slows torch. Our workers instead yield while
 * they spin, so they are awake for the next call and yet make way for any other thread. Each
 * calling thread has its own, which last as long as it does. */
#ifndef CK_TEAMS_H
#define CK_TEAMS_H

#include "tasks.h"

#include <fenv.h>

#ifdef _OPENMP
#include <omp.h>
#define CK_OPENMP _OPENMP
#else
#define CK_OPENMP 0
#define omp_get_proc_bind() 0

/* Our workers need no OpenMP, so only its two answers about the thread count are stood in for. */
static int omp_get_num_procs(void) {
#ifdef CPU_COUNT
    cpu_set_t allowed;
    if (!sched_getaffinity(0, sizeof allowed, &allowed)) return CPU_COUNT(&allowed);
#endif
    const long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 1 ? (int)online : 1;
}

static int ck_max_threads = INT_MAX;
#define omp_get_max_threads() ck_max_threads

__attribute__((constructor)) static void ck_read_max_threads(void) {
    const char *given = getenv("OMP_NUM_THREADS");
    if (given && atoi(given) > 0) ck_max_threads = atoi(given);
}
#endif

enum { CK_IDLE, CK_OFFERED, CK_WORKING, CK_DISMISSED };

typedef struct ck_worker {
    _Alignas(64) atomic_int state;
    atomic_int asleep;
    ck_queue *queue;
    int place;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct ck_worker *next;
} ck_worker;

static void ck_await_offer(ck_worker *worker, double spin_seconds) {
    for (const double since = ck_seconds(); ck_seconds() - since < spin_seconds; sched_yield())
        if (worker->state != CK_IDLE) return;
    pthread_mutex_lock(&worker->lock);
    worker->asleep = 1;
    if (worker->state == CK_IDLE) pthread_cond_wait(&worker->wake, &worker->lock);
    worker->asleep = 0;
    pthread_mutex_unlock(&worker->lock);
}

static void *ck_serve(void *given) {
    ck_worker *worker = given;
    double spin_seconds = 0;
    for (int seen = CK_IDLE; seen != CK_DISMISSED;) {
        ck_await_offer(worker, spin_seconds);
        seen = CK_OFFERED;
        if (!atomic_compare_exchange_strong(&worker->state, &seen, CK_WORKING)) continue;
        spin_seconds = worker->queue->spin_seconds;
        ck_drain(worker->queue, worker->place);
        worker->state = CK_IDLE;
    }
    pthread_mutex_lock(&worker->lock); /* until `ck_dismiss` has let go */
    pthread_mutex_unlock(&worker->lock);
    pthread_mutex_destroy(&worker->lock);
    pthread_cond_destroy(&worker->wake);
    free(worker);
    return NULL;
}

static void ck_dismiss(ck_worker *worker) {
    for (ck_worker *next; worker; worker = next) {
        next = worker->next;
        pthread_mutex_lock(&worker->lock);
        worker->state = CK_DISMISSED;
        pthread_cond_signal(&worker->wake);
        pthread_mutex_unlock(&worker->lock);
    }
}

/* Returns NULL if the system has no thread to give. */
static ck_worker *ck_hire(void) {
    ck_worker *worker = aligned_alloc(_Alignof(ck_worker), sizeof *worker);
    if (!worker) return NULL;
    *worker = (ck_worker){.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
    pthread_t thread;
    if (!pthread_create(&thread, NULL, ck_serve, worker)) {
        pthread_detach(thread);
        return worker;
    }
    free(worker);
    return NULL;
}

/* A fork leaves the workers behind. */
static inline void ck_forget_workers(void) {
    ck_thread *thread = pthread_getspecific(ck_thread_key);
    if (thread) thread->workers = NULL;
}

static void ck_run_on_workers(ck_queue *queue, ck_thread *thread, int threads) {
    int offered = 0;
    for (ck_worker **at = &thread->workers; offered < threads - 1; at = &(*at)->next, offered++) {
        if (!*at && !(*at = ck_hire())) break;
        ck_worker *worker = *at;
        worker->queue = queue, worker->place = offered + 1;
        worker->state = CK_OFFERED;
        if (worker->asleep) {
            pthread_mutex_lock(&worker->lock); /* it is now either waiting or awake */
            pthread_mutex_unlock(&worker->lock);
            pthread_cond_signal(&worker->wake);
        }
    }
    ck_lead(queue, thread);
    /* No call waits for a worker that has not begun. */
    for (ck_worker *worker = thread->workers; worker && offered--; worker = worker->next) {
        int seen = CK_OFFERED;
        if (atomic_compare_exchange_strong(&worker->state, &seen, CK_IDLE)) continue;
        for (const double since = ck_seconds(); worker->state != CK_IDLE;) ck_wait(queue, since);
    }
}

/* Runs `function` on a team of `size`, as GOMP_parallel does in every OpenMP library. */
typedef void (*ck_parallel)(void (*function)(void *), void *data, unsigned size, unsigned flags);

static void ck_linked_openmp(void (*function)(void *), void *data, unsigned size, unsigned flags) {
#ifdef _OPENMP
#pragma omp parallel num_threads(size)
#endif
    function(data);
}

typedef struct {
    ck_queue *queue;
    ck_thread *leader;
    atomic_int places; /* left for the other threads */
} ck_openmp_team;

static void ck_join(void *given) {
    ck_openmp_team *team = given;
    int place;
    if (pthread_getspecific(ck_thread_key) == team->leader) ck_lead(team->queue, team->leader);
    else if ((place = team->places--) > 0) ck_drain(team->queue, place);
}

/* Runs on our workers if `openmp` is NULL. OpenMP ends and starts threads whenever a team's size
 * changes, so there all of `openmp_size` enter, though only `threads` take tasks. Only Python's
 * main thread may take `signals`. */
static int ck_run(void (*function)(void *, Py_ssize_t, char *), void *job, Py_ssize_t count,
                  size_t scratch_bytes, int threads, ck_parallel openmp, int openmp_size,
                  double spin_seconds, int signals) {
    ck_queue queue = {function, job, scratch_bytes, spin_seconds};
    ck_fill_queue(&queue, count, threads);
    ck_thread *thread = ck_this_thread();
    if (!thread) return CK_NO_MEMORY;
    thread->queue = &queue;
    thread->next_look = signals ? ck_rough_seconds() + CK_SIGNAL_SECONDS : 0;
    if (threads > 1 && openmp)
        openmp(ck_join, &(ck_openmp_team){&queue, thread, threads - 1}, openmp_size, 0);
    else
        ck_run_on_workers(&queue, thread, threads);
    thread->next_look = 0;
    return queue.interrupted ? CK_INTERRUPTED : ck_has_tasks(&queue) ? CK_NO_MEMORY : CK_DONE;
}

/* Another library's OpenMP, while this thread works for that library. */
typedef struct {
    ck_parallel parallel;
    int (*team_size)(void);
} ck_openmp;
static _Thread_local ck_openmp ck_borrowed;

/* Runs `function` on a thread of another library's pool. Any of those may call next, so they pass
 * scratch and workers on, and keep none. They may also flush subnormals, which workers inherit. */
static void *ck_run_as_guest(void *(*function)(void *), void *data) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static ck_thread *spare;
    ck_thread *own = pthread_getspecific(ck_thread_key), *lent;
    pthread_mutex_lock(&lock);
    if ((lent = spare)) spare = lent->next_spare;
    pthread_mutex_unlock(&lock);
    pthread_setspecific(ck_thread_key, lent);
    fenv_t theirs;
    fegetenv(&theirs);
    fesetenv(FE_DFL_ENV);

    void *result = function(data);

    fesetenv(&theirs);
    lent = pthread_getspecific(ck_thread_key);
    pthread_setspecific(ck_thread_key, own);
    pthread_mutex_lock(&lock);
    if (lent) lent->next_spare = spare, spare = lent;
    pthread_mutex_unlock(&lock);
    return result;
}

#endif
