/* An intrusive, circular, doubly linked list. A link that is in no list points at itself. */
#ifndef WARREN_BASE_LIST_H
#define WARREN_BASE_LIST_H

#include <stdbool.h>

#include "base/compiler.h"

struct list {
    struct list *next;
    struct list *previous;
};

/* The body may remove `link`, and nothing else. */
#define LIST_EACH(link, head)                                                                      \
    for (struct list *link = (head)->next, *link##_after = (link)->next; (link) != (head);         \
         (link) = link##_after, link##_after = (link)->next)

static inline void warren__list_init(struct list *list)
{
    list->next = list->previous = list;
}

/* For a head: has no members. For a link: is in no list. */
static inline bool warren__list_is_empty(const struct list *list)
{
    return list->next == list;
}

static inline void warren__list_insert_after(struct list *place, struct list *link)
{
    link->previous = place;
    link->next = place->next;
    place->next->previous = link;
    place->next = link;
}

static inline void warren__list_append(struct list *head, struct list *link)
{
    warren__list_insert_after(head->previous, link);
}

static inline void warren__list_remove(struct list *link)
{
    link->previous->next = link->next;
    link->next->previous = link->previous;
    warren__list_init(link);
}

/* Moves every member of `from` to the end of `to`. */
static inline void warren__list_splice(struct list *to, struct list *from)
{
    if (!warren__list_is_empty(from)) {
        from->next->previous = to->previous;
        to->previous->next = from->next;
        from->previous->next = to;
        to->previous = from->previous;
        warren__list_init(from);
    }
}

#endif
