<?php

declare(strict_types=1);

namespace LambdaJobs;

use Illuminate\Container\Container;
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

    public function __construct(Container $container, private Request $request, string $connection)
    {
        $this->container = $container;
        $this->connectionName = $connection;
        $this->queue = (string) $request->header('X-Aws-Sqsd-Queue');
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
        return $this->request->getContent();
    }

    /** Whether it is older than its class's static $retention, in seconds. */
    public function isPastRetention(): bool
    {
        $class = $this->payload()['data']['commandName'] ?? strtok($this->getName(), '@');
        $age = time() - (int) strtotime((string) $this->request->header('X-Aws-Sqsd-First-Received-At'));

        return is_string($class) && class_exists($class) && ($class::$retention ?? 0) > 0 && $age > $class::$retention;
    }
}
