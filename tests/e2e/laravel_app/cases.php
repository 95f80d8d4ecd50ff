<?php

// Jobs that must fare the same under queue:work and forwarded. Each notes its runs and its hooks.

declare(strict_types=1);

namespace App\Cases;

use Illuminate\Bus\Batchable;
use Illuminate\Bus\Queueable;
use Illuminate\Contracts\Queue\ShouldBeEncrypted;
use Illuminate\Contracts\Queue\ShouldBeUnique;
use Illuminate\Contracts\Queue\ShouldQueue;
use Illuminate\Database\Eloquent\Model;
use Illuminate\Queue\InteractsWithQueue;
use Illuminate\Queue\Middleware\WithoutOverlapping;
use Illuminate\Queue\SerializesModels;
use Illuminate\Support\Facades\Bus;
use LogicException;
use RuntimeException;
use Throwable;

function saw(string $subject, string $what): void
{
    \App\note(json_encode([$subject, $what]), 'events');
}

function dispatchAll(): void
{
    $user = fn (int $id): User => (new User())->forceFill(['id' => $id]);
    $plain = [
        new Succeeds(), new Throws(), new ThrowsThrice(), new BacksOff(), new TriesForEver(), new ReleasesOnce(), new ReleasesAlways(),
        new ReleasesWithNoTries(), new Fails(), new FailsBare(), new Deletes(), new HasMaxExceptions(), new IsTooLate(), new HasTimeLeft(),
        new TimesOut(), new FailsOnTimeout(), new Exits(), new IsEncrypted(), new IsUnique(), new IsUnique(), new IsUniqueAndTooLate(),
        new NeverOverlaps(), new HasModel($user(1)), new LostItsModel($user(2)), new ForgivesItsModel($user(2)), new FailsInFailed(),
        (new OnAnotherQueue())->onQueue('emails'), (new IsDelayed())->delay(1),
    ];
    foreach ($plain as $job) {
        dispatch($job);
    }
    dispatch(function (): void {
        saw('closure', 'ran');
    });
    event('shipped');
    foreach (['good' => new Link(), 'broken' => new BrokenLink(), 'late' => new LateLink()] as $name => $link) {
        Bus::chain([new Link(), $link, $name === 'good' ? new Link() : new NeverReached()])->catch(function () use ($name): void {
            saw("$name chain", 'catch');
        })->dispatch();
    }
    foreach (['good' => new Member(), 'broken' => new BrokenMember(), 'late' => new LateMember()] as $name => $member) {
        $hook = fn (string $hook): Hook => new Hook("$name batch", $hook);
        Bus::batch([$member])->then($hook('then'))->catch($hook('catch'))->finally($hook('finally'))->dispatch();
    }
}

final class Hook
{
    public function __construct(private string $subject, private string $name)
    {
    }

    public function __invoke(): void
    {
        saw($this->subject, $this->name);
    }
}

final class User extends Model
{
}

final class Listens implements ShouldQueue
{
    public function handle(): void
    {
        saw(self::class, 'ran');
    }
}

abstract class Noted implements ShouldQueue
{
    use Batchable, InteractsWithQueue, Queueable, SerializesModels;

    public function handle(): void
    {
        saw(static::class, "run {$this->attempts()} on {$this->job->getQueue()}");
        $this->act();
        saw(static::class, 'returned');
    }

    public function failed(?Throwable $error): void
    {
        saw(static::class, 'failed() with '.get_debug_type($error));
    }

    protected function act(): void
    {
    }
}

final class Succeeds extends Noted
{
}

final class Throws extends Noted
{
    protected function act(): void
    {
        throw new RuntimeException('declined');
    }
}

final class ThrowsThrice extends Noted
{
    public int $tries = 3;

    protected function act(): void
    {
        throw new RuntimeException('declined');
    }
}

final class BacksOff extends Noted
{
    public int $tries = 3;

    public array $backoff = [1, 0];

    protected function act(): void
    {
        throw_if($this->attempts() < 3, RuntimeException::class);
    }
}

final class TriesForEver extends Noted
{
    public int $tries = 0;

    protected function act(): void
    {
        throw_if($this->attempts() < 4, RuntimeException::class);
    }
}

final class ReleasesOnce extends Noted
{
    public int $tries = 2;

    protected function act(): void
    {
        $this->attempts() > 1 || $this->release(1);
    }
}

final class ReleasesAlways extends Noted
{
    public int $tries = 2;

    protected function act(): void
    {
        $this->release();
    }
}

final class ReleasesWithNoTries extends Noted
{
    protected function act(): void
    {
        $this->release();
    }
}

final class Fails extends Noted
{
    public int $tries = 3;

    protected function act(): void
    {
        $this->fail(new LogicException());
    }
}

final class FailsBare extends Noted
{
    protected function act(): void
    {
        $this->fail();
    }
}

final class Deletes extends Noted
{
    public int $tries = 3;

    protected function act(): void
    {
        $this->delete();
        throw new RuntimeException('declined');
    }
}

final class HasMaxExceptions extends Noted
{
    public int $tries = 5;

    public int $maxExceptions = 2;

    protected function act(): void
    {
        throw new RuntimeException('declined');
    }
}

final class IsTooLate extends Noted
{
    public function retryUntil(): int
    {
        return time() - 5;
    }
}

final class HasTimeLeft extends Noted
{
    public function retryUntil(): int
    {
        return time() + 600;
    }

    protected function act(): void
    {
        throw_if($this->attempts() < 3, RuntimeException::class);
    }
}

final class TimesOut extends Noted
{
    public int $tries = 2;

    public int $timeout = 1;

    protected function act(): void
    {
        sleep(3);
    }
}

final class FailsOnTimeout extends Noted
{
    public int $tries = 3;

    public int $timeout = 1;

    public bool $failOnTimeout = true;

    protected function act(): void
    {
        sleep(3);
    }
}

final class Exits extends Noted
{
    public int $tries = 2;

    protected function act(): void
    {
        exit(1);
    }
}

final class IsEncrypted extends Noted implements ShouldBeEncrypted
{
    public int $tries = 2;

    protected function act(): void
    {
        throw new RuntimeException('declined');
    }
}

final class IsUnique extends Noted implements ShouldBeUnique
{
}

final class IsUniqueAndTooLate extends Noted implements ShouldBeUnique
{
    public function retryUntil(): int
    {
        return time() - 5;
    }
}

final class NeverOverlaps extends Noted
{
    public function middleware(): array
    {
        return [new WithoutOverlapping()];
    }
}

final class HasModel extends Noted
{
    public function __construct(public User $user)
    {
    }
}

final class LostItsModel extends Noted
{
    public int $tries = 3;

    public function __construct(public User $user)
    {
    }
}

final class ForgivesItsModel extends Noted
{
    public bool $deleteWhenMissingModels = true;

    public function __construct(public User $user)
    {
    }
}

final class FailsInFailed extends Noted
{
    public function failed(?Throwable $error): void
    {
        parent::failed($error);
        throw new LogicException();
    }

    protected function act(): void
    {
        throw new RuntimeException('declined');
    }
}

final class OnAnotherQueue extends Noted
{
    protected function act(): void
    {
        throw new RuntimeException('declined');
    }
}

final class IsDelayed extends Noted
{
}

final class Link extends Noted
{
}

final class BrokenLink extends Noted
{
    protected function act(): void
    {
        throw new RuntimeException('declined');
    }
}

final class LateLink extends Noted
{
    public function retryUntil(): int
    {
        return time() - 5;
    }
}

final class NeverReached extends Noted
{
}

final class Member extends Noted
{
}

final class BrokenMember extends Noted
{
    protected function act(): void
    {
        throw new RuntimeException('declined');
    }
}

final class LateMember extends Noted
{
    public function retryUntil(): int
    {
        return time() - 5;
    }
}
