<?php

declare(strict_types=1);

namespace LambdaJobs;

use Illuminate\Container\Container;
use Illuminate\Contracts\Cache\Repository;
use Illuminate\Contracts\Queue\Job as JobContract;
use Illuminate\Http\Request;
use Illuminate\Queue\Jobs\Job;
use Illuminate\Queue\ManuallyFailedException;
use Throwable;

/** A job that only notes what Laravel asks for. lambda-jobs carries it out. */
final class ForwardedJob extends Job implements JobContract
{
    public int $releaseDelay = 0;

    public ?Throwable $failure = null;

    private string $body;

    /** The cache key that the message pointed to, if its payload overflowed. */
    private ?string $pointer;

    public function __construct(Container $container, private Request $request, string $connection)
    {
        $this->container = $container;
        $this->connectionName = $connection;
        $this->body = $request->getContent();
        $pointer = str_contains($this->body, '"@pointer"') ? json_decode($this->body, true)['@pointer'] ?? null : null;
        $this->pointer = is_string($pointer) ? $pointer : null;
        if ($this->pointer !== null && $this->overflow('enabled')) {
            $this->body = (string) $this->overflowStore()->get($this->pointer);
        }
        $this->queue = $this->payload()[SharedQueue::NAME_KEY] ?? (string) $request->header('X-Aws-Sqsd-Queue');
    }

    public function isPointer(): bool
    {
        return $this->pointer !== null;
    }

    /** Only after a success, because a dead letter still points to the payload. */
    public function forgetOverflow(): void
    {
        if ($this->pointer !== null && $this->overflow('delete_after_processing')) {
            $this->overflowStore()->forget($this->pointer);
        }
    }

    private function overflow(string $setting): mixed
    {
        return config("queue.connections.$this->connectionName.overflow.$setting");
    }

    private function overflowStore(): Repository
    {
        return $this->container->make('cache')->store($this->overflow('store'));
    }

    public function release(mixed $delay = 0): void
    {
        parent::release($delay);
        $this->releaseDelay = max(0, (int) $this->secondsUntil($delay));
    }

    public function fail(mixed $e = null): void
    {
        $this->failure ??= $e instanceof Throwable ? $e : new ManuallyFailedException();
        parent::fail($e);
    }

    public function attempts(): int
    {
        return (int) $this->request->header('X-Aws-Sqsd-Receive-Count');
    }

    /** A job that was sent back from the failed queue is no longer bound by the time in its body. */
    public function retryUntil(): ?int
    {
        return $this->request->header('X-Lambda-Jobs-Renewed') === '1' ? null : parent::retryUntil();
    }

    public function getJobId(): string
    {
        return (string) $this->request->header('X-Aws-Sqsd-Msgid');
    }

    public function getRawBody(): string
    {
        return $this->body;
    }

    /** Whether it is older than its class's static $retention, in seconds. */
    public function isPastRetention(): bool
    {
        $class = $this->payload()['data']['commandName'] ?? strtok($this->getName(), '@');
        $age = time() - (int) strtotime((string) $this->request->header('X-Aws-Sqsd-First-Received-At'));

        return is_string($class) && class_exists($class) && ($class::$retention ?? 0) > 0 && $age > $class::$retention;
    }
}
