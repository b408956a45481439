// Uses amqp091-go as applications do. See programs.py for the arguments.
package main

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

var url, step, name = "amqp://127.0.0.1:" + os.Args[1], os.Args[2], os.Args[3]

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect(got, wanted any) {
	if !reflect.DeepEqual(got, wanted) {
		panic(fmt.Sprintf("expected %v, got %v", wanted, got))
	}
}

func next[T any](events <-chan T) T {
	select {
	case event, open := <-events:
		expect(open, true)
		return event
	case <-time.After(30 * time.Second):
		panic("nothing arrived")
	}
}

func publish(channel *amqp.Channel, key string, message amqp.Publishing) {
	message.DeliveryMode = amqp.Persistent
	check(channel.PublishWithContext(context.Background(), "", key, true, false, message))
}

func consume(channel *amqp.Channel, queue string, autoAck bool) <-chan amqp.Delivery {
	return must(channel.Consume(queue, "", autoAck, false, false, false, nil))
}

// Version 1.5 registers a deferred confirmation after sending, and so can miss a quick confirm.
func confirming(connection *amqp.Connection) (*amqp.Channel, <-chan amqp.Confirmation) {
	channel := must(connection.Channel())
	check(channel.Confirm(false))
	return channel, channel.NotifyPublish(make(chan amqp.Confirmation, 1))
}

// The frames of eight publishers' large messages interleave on the one connection.
func concurrentPublishers(connection *amqp.Connection) {
	channel := must(connection.Channel())
	must(channel.QueueDeclare(name, true, false, false, false, nil))
	check(channel.Qos(16, 0, false))
	deliveries := consume(channel, name, false)
	var publishers sync.WaitGroup
	for id := 0; id < 8; id++ {
		publishers.Add(1)
		go func(id string) {
			defer publishers.Done()
			own, confirms := confirming(connection)
			for number := 0; number < 50; number++ {
				message := amqp.Publishing{AppId: id, Body: make([]byte, number*9000)}
				publish(own, name, message)
				expect(next(confirms).Ack, true)
			}
			check(own.Close())
		}(fmt.Sprint(id))
	}
	counts := map[string]int{}
	for total := 0; total < 8*50; total++ {
		delivery := next(deliveries)
		expect(len(delivery.Body), counts[delivery.AppId]*9000)
		counts[delivery.AppId]++
		check(delivery.Ack(false))
	}
	publishers.Wait()
	cancels := channel.NotifyCancel(make(chan string, 1))
	expect(must(channel.QueueDelete(name, false, false, false)), 0)
	next(cancels)
}

func returnsAndErrors(connection *amqp.Connection) {
	channel, confirms := confirming(connection)
	returns := channel.NotifyReturn(make(chan amqp.Return, 1))
	publish(channel, name+".missing", amqp.Publishing{})
	expect(next(confirms).Ack, true)
	expect(len(returns), 1) // The return precedes its confirm.
	expect(int(next(returns).ReplyCode), amqp.NoRoute)
	_, err := channel.QueueDeclarePassive(name+".missing", false, false, false, false, nil)
	expect(err.(*amqp.Error).Code, amqp.NotFound)
}

func transactionsAndReplies(connection *amqp.Connection) {
	server, client := must(connection.Channel()), must(connection.Channel())
	queue := must(server.QueueDeclare("", false, true, true, false, nil)).Name
	requests, replies := consume(server, queue, false), consume(client, "amq.rabbitmq.reply-to", true)
	headers := amqp.Table{
		"int8": int8(-1), "int16": int16(-2), "int32": int32(-3), "int64": int64(-4), "byte": byte(5),
		"float": float32(0.5), "double": 0.25, "decimal": amqp.Decimal{Scale: 2, Value: 1234},
		"time": time.Unix(86400, 0), "bytes": []byte{0, 255}, "none": nil,
		"nested": amqp.Table{"list": []any{"one", true}},
	}
	publish(client, queue, amqp.Publishing{ReplyTo: "amq.rabbitmq.reply-to", Headers: headers})
	request := next(requests)
	check(server.Tx())
	publish(server, request.ReplyTo, amqp.Publishing{Type: "rolled back"})
	check(server.TxRollback())
	publish(server, request.ReplyTo, amqp.Publishing{Type: "committed", Headers: request.Headers})
	check(request.Ack(false))
	check(server.TxCommit())
	reply := next(replies)
	expect(reply.Type, "committed")
	expect(reply.Headers, headers)
}

func everyday() {
	connection := must(amqp.DialConfig(url, amqp.Config{Heartbeat: time.Second, Locale: "en_US"}))
	concurrentPublishers(connection)
	returnsAndErrors(connection)
	time.Sleep(4 * time.Second) // The client hangs up after three heartbeats' silence.
	transactionsAndReplies(connection)
	check(connection.Close())
}

func blocked() {
	publisher, consumer := must(amqp.Dial(url)), must(amqp.Dial(url))
	notices := publisher.NotifyBlocked(make(chan amqp.Blocking, 1000))
	channel := must(publisher.Channel())
	must(channel.QueueDeclare(name, false, false, false, false, nil))
	go func() {
		for number := 0; number < 200; number++ {
			publish(channel, name, amqp.Publishing{Body: make([]byte, 65536+number)})
		}
	}()
	expect(next(notices).Active, true)
	deliveries := consume(must(consumer.Channel()), name, true)
	for number := 0; number < 200; number++ {
		expect(len(next(deliveries).Body), 65536+number)
	}
	expect(next(notices).Active, false)
	check(publisher.Close())
	check(consumer.Close())
}

// amqp091-go leaves reconnecting to the application.
func recovery() {
	connection := must(amqp.Dial(url))
	lost := connection.NotifyClose(make(chan *amqp.Error, 1))
	channel, confirms := confirming(connection)
	must(channel.QueueDeclare(name, true, false, false, false, nil))
	publish(channel, name, amqp.Publishing{Body: []byte("job")})
	expect(next(confirms).Ack, true)
	next(consume(channel, name, false))
	fmt.Println("holding")
	for err := error(next(lost)); err != nil; connection, err = amqp.Dial(url) {
		time.Sleep(50 * time.Millisecond)
	}
	again := next(consume(must(connection.Channel()), name, false))
	expect(string(again.Body), "job")
	expect(again.Redelivered, true)
	check(connection.Close())
}

func main() {
	map[string]func(){"everyday": everyday, "blocked": blocked, "recovery": recovery}[step]()
}
