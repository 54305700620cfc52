/* SPDX-License-Identifier: Apache-2.0 */
/* Resources that are released when their variable goes out of scope. */
#ifndef BASE_CLEANUP_H
#define BASE_CLEANUP_H

#include <pthread.h>
#include <stddef.h>
#include <stdlib.h>
#include <unistd.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

#define cleanup(function) __attribute__((cleanup(function)))
#define autofree cleanup(cleanup_free)
#define autoclose cleanup(cleanup_close)

/* Move a pointer out of its scope. */
#define take(pointer)                                   \
	({                                              \
		typeof(*(pointer)) taken_ = *(pointer); \
		*(pointer) = NULL;                      \
		taken_;                                 \
	})

#define GUARD_PASTE(line) guard_##line
#define GUARD_NAME(line) GUARD_PASTE(line)

/* Hold a lock to the end of the scope. */
#define guard(mutex)                                                                           \
	cleanup(cleanup_mutex) __attribute__((unused)) pthread_mutex_t *GUARD_NAME(__LINE__) = \
		guard_mutex(mutex)
#define guard_rw(lock, exclusive)                                                                \
	cleanup(cleanup_rwlock) __attribute__((unused)) pthread_rwlock_t *GUARD_NAME(__LINE__) = \
		guard_rwlock(lock, exclusive)
#define guard_read(lock) guard_rw(lock, 0)
#define guard_write(lock) guard_rw(lock, 1)

static inline void cleanup_free(void *pointer)
{
	free(*(void **)pointer);
}

static inline void cleanup_close(const int *fd)
{
	if (*fd >= 0)
		close(*fd);
}

static inline int take_fd(int *fd)
{
	int taken = *fd;

	*fd = -1;
	return taken;
}

static inline pthread_mutex_t *guard_mutex(pthread_mutex_t *mutex)
{
	pthread_mutex_lock(mutex);
	return mutex;
}

static inline void cleanup_mutex(pthread_mutex_t **mutex)
{
	pthread_mutex_unlock(*mutex);
}

static inline pthread_rwlock_t *guard_rwlock(pthread_rwlock_t *lock, int exclusive)
{
	if (exclusive)
		pthread_rwlock_wrlock(lock);
	else
		pthread_rwlock_rdlock(lock);
	return lock;
}

static inline void cleanup_rwlock(pthread_rwlock_t **lock)
{
	pthread_rwlock_unlock(*lock);
}

#endif
