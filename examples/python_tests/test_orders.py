"""Tests as an application would write them for RabbitMQ. Nothing here knows about warren."""

import pika
import pytest


def declare_orders(channel):
    channel.queue_declare("orders.failed", durable=True)
    channel.queue_declare("orders", durable=True, arguments={
        "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders.failed"})
    channel.queue_bind("orders", "amq.topic", "order.*.paid")
    channel.confirm_delivery()


def test_a_rejected_order_is_kept(channel):
    declare_orders(channel)
    channel.basic_publish("amq.topic", "order.eu.paid", b"42")
    delivery, _, _ = channel.basic_get("orders")
    channel.basic_reject(delivery.delivery_tag, requeue=False)

    _, properties, body = next(channel.consume("orders.failed", inactivity_timeout=30))
    assert (body, properties.headers["x-first-death-reason"]) == (b"42", "rejected")


def test_an_unpaid_order_is_returned(channel):
    declare_orders(channel)
    with pytest.raises(pika.exceptions.UnroutableError):
        channel.basic_publish("amq.topic", "order.eu.placed", b"43", mandatory=True)


def test_nothing_is_left_from_other_tests(channel):
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="NOT_FOUND"):
        channel.queue_declare("orders", passive=True)
