from convkit._ext.pool.worker cimport Pool


cdef class PoolPlan:
    cdef Pool pool
