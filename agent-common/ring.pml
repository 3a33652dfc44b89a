/* The rules of src/ring.rs under arm64's memory order, as a model for spin.
 *
 * On arm64 a store reaches all other CPUs at once, but a CPU may perform its own accesses to different
 * addresses in any order, unless a barrier or a dependency lies between them. So memory here is plain
 * variables, and where the code has a barrier, the model without it may take the accesses either way.
 * A store is never performed before a load that decides whether it happens.
 *
 * Defining one of these takes a barrier away, and spin must then find an error:
 * PLAIN_SEAL, PLAIN_SEAL_LOAD, PLAIN_LIMIT, PLAIN_RESERVE, PLAIN_COUNT, PLAIN_COUNT_LOAD.
 *
 * A record takes one place. The two probes interleave freely, which includes one interrupting the other.
 */

#define PLACES 2
#define TRIES 3
#define PROBES 2

byte body[PLACES], seal[PLACES];
byte reserved, limit = PLACES;
/* The time of a loss is its number. */
byte losses, last_loss, lost;
byte finished;

#define in_order(first, second) first; second
#define either_way(first, second) if :: first; second :: second; first fi

inline write_body() { atomic { assert(body[from % PLACES] == 0); body[from % PLACES] = from + 1 } }
inline write_seal() { atomic { assert(seal[from % PLACES] == 0); seal[from % PLACES] = 1 } }
inline write_time() { atomic { losses++; last_loss = losses } }
inline count_loss() { lost++ }

active [PROBES] proctype probe() {
    byte try, from, bound;
    bool is_taken;
    for (try : 1 .. TRIES) {
        if :: from = reserved; bound = limit :: bound = limit; from = reserved fi;
#ifdef PLAIN_RESERVE
        is_taken = from < bound && reserved == from;
        if :: is_taken -> reserved = from + 1 :: else fi;
#else
        atomic {
            is_taken = from < bound && reserved == from;
            if :: is_taken -> reserved = from + 1 :: else fi
        }
#endif
        if
#ifdef PLAIN_SEAL
        :: is_taken -> either_way(write_body(), write_seal())
#else
        :: is_taken -> in_order(write_body(), write_seal())
#endif
#ifdef PLAIN_COUNT
        :: else -> either_way(write_time(), count_loss())
#else
        :: else -> in_order(write_time(), count_loss())
#endif
        fi
    }
    finished++
}

inline read_seal() { is_sealed = seal[position % PLACES] }
inline read_body() { found = body[position % PLACES] }
inline zero() { if :: body[place] = 0; seal[place] = 0 :: seal[place] = 0; body[place] = 0 fi }
inline raise_limit() { limit = position + PLACES }

active proctype agent() {
    byte position, place, found;
    bool is_sealed;
    do
    :: position < reserved ->
#ifdef PLAIN_SEAL_LOAD
        either_way(read_seal(), read_body());
#else
        in_order(read_seal(), read_body());
#endif
        if
        :: is_sealed ->
            /* The record is whole, and of this lap. */
            assert(found == position + 1);
            place = position % PLACES;
            position++;
#ifdef PLAIN_LIMIT
            either_way(zero(), raise_limit())
#else
            in_order(zero(), raise_limit())
#endif
        :: else
        fi
    :: finished == PROBES && position == reserved -> break
    od;
    assert(position + lost == PROBES * TRIES)
}

inline read_count() { count = lost }
inline read_time() { time = last_loss }

/* The agent's look at the counts of loss, at any one moment. */
active proctype watcher() {
    byte count, time;
#ifdef PLAIN_COUNT_LOAD
    either_way(read_count(), read_time());
#else
    in_order(read_count(), read_time());
#endif
    /* The gap that it declares covers every record that it counts. */
    assert(time >= count)
}
