<?php

declare(strict_types=1);

namespace LambdaJobs\Inspect;

use Illuminate\Contracts\Queue\ShouldBeUnique;
use Illuminate\Queue\SerializesModels;
use ReflectionClass;
use Serializable;

/** What Laravel's worker does for a class, and Rust would skip. */
final class Obstacles
{
    /** @return list<string> */
    public static function of(ReflectionClass $class): array
    {
        $has = fn (string $option): bool => self::hasOption($class, $option);
        $traits = new ReflectionClass(SerializesModels::class);
        $isOwn = fn (string $method): bool => $class->hasMethod($method) && $class->getMethod($method)->getFileName() !== $traits->getFileName();
        $ownForm = $class->implementsInterface(Serializable::class) || array_filter(['__serialize', '__sleep', '__unserialize', '__wakeup'], $isOwn);

        return array_keys(array_filter([
            'middleware() would be skipped. Use guards in jobs.toml, and remove it.' => $class->hasMethod('middleware'),
            'failed() would not be called. Move it to App::on_failure, and remove it.' => $class->hasMethod('failed'),
            'Its unique lock would stay held. Remove ShouldBeUnique, and give the job a limit or a debounce in jobs.toml.' => $class->implementsInterface(ShouldBeUnique::class),
            'Laravel debounces it. Use `debounce` in jobs.toml instead.' => $has('debounceFor'),
            'maxExceptions would be ignored. Use tries instead.' => $has('maxExceptions'),
            'failOnTimeout would be ignored, so a run that times out would be retried.' => $has('failOnTimeout'),
            'It serializes itself, so the struct below may not fit its payloads. Try one with `jobs inspect`.' => $ownForm,
        ]));
    }

    /** As a property, a method or an attribute. */
    private static function hasOption(ReflectionClass $class, string $option): bool
    {
        $property = $class->hasProperty($option) ? $class->getProperty($option) : null;
        $isSet = $property !== null && $property->getDefaultValue() !== false;
        $parent = $class->getParentClass();

        return $isSet || $class->hasMethod($option) || $class->getAttributes('Illuminate\\Queue\\Attributes\\'.ucfirst($option)) !== []
            || ($parent && self::hasOption($parent, $option));
    }
}
