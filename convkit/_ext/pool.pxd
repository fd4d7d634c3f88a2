from convkit._ext.pool_worker cimport Pool


cdef class PoolPlan:
    cdef Pool pool
