/* What the cases share. Each runs in a process of its own, on host a of the lab. */
#pragma once

#include <arpa/inet.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <vcl/vppcom.h>

#define HERE "198.18.0.1"
#define HERE6 "fd00:18::1"
/* Only a failing case waits this long. */
#define SECONDS 30
#define MILLISECONDS (SECONDS * 1000)

#define IS(actual, expected) check_equal(actual, expected, #actual, __FILE__, __LINE__)
#define HOLDS(condition) IS(!!(condition), 1)
/* Gives the result, which must not be an error. */
#define OK(call) check_success(call, #call, __FILE__, __LINE__)

/* Defines a case and enrols it. */
#define CASE(name)                                                                     \
    static void name(void);                                                            \
    __attribute__((constructor)) static void enrol_##name(void) { enrol(#name, name); } \
    static void name(void)

void enrol(const char *name, void (*run)(void));
void check_equal(long actual, long expected, const char *text, const char *file, int line);
int check_success(int result, const char *text, const char *file, int line);

/* Good until the thread's next call. */
vppcom_endpt_t *at(const char *address, int port);
/* As "ADDRESS PORT", and likewise good until the next call. */
const char *text_of(const vppcom_endpt_t *endpoint);
const char *address_attribute(int session, int operation);
int get(int session, int operation);
int set(int session, int operation, int value);
int count_of(int session, int operation);

/* Replaces the application that each case begins with. */
void start_again(vppcom_cfg_t config);

typedef struct {
    int client, server;
} pair_t;

int listener_on(int protocol, const char *address, int port);
int connect_to(int protocol, const char *address, int port);
/* Two blocking TCP sessions, whose listener is closed. */
pair_t tcp_pair(void);

void say(int session, const char *text);
void hear(int session, const char *text);
/* Returns once the session has `count` bytes, or connections, queued. */
void await_queued(int session, int count);
/* Returns once the peer has closed or reset. */
void await_end(int session);

int watching(int session, uint32_t events);
/* The bits of the set's one event, or 0. */
uint32_t next_event(int set, double milliseconds);
