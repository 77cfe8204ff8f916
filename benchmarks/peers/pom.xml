<?xml version="1.0" encoding="UTF-8"?>
<!-- The peers that tests and benchmarks compare Emberlog with. The product depends on none of them.
     kafka.py copies each profile's jars to target/<profile> on first use. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>emberlog</groupId>
  <artifactId>peers</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <properties>
    <kafka.version>4.4.0</kafka.version>
    <spark.version>4.3.0</spark.version>
  </properties>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
        <configuration>
          <includeScope>runtime</includeScope>
        </configuration>
      </plugin>
    </plugins>
  </build>

  <profiles>
    <profile>
      <id>kafka</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka_2.13</artifactId>
          <version>${kafka.version}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka-tools</artifactId>
          <version>${kafka.version}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka-streams</artifactId>
          <version>${kafka.version}</version>
        </dependency>
        <dependency>
          <!-- For StreamsOrders.java. -->
          <groupId>org.apache.avro</groupId>
          <artifactId>avro</artifactId>
          <version>1.12.1</version>
          <!-- Kafka keeps its own version of Jackson. -->
          <exclusions>
            <exclusion>
              <groupId>com.fasterxml.jackson.core</groupId>
              <artifactId>*</artifactId>
            </exclusion>
          </exclusions>
        </dependency>
      </dependencies>
    </profile>

    <profile>
      <!-- MirrorMaker 2. Maven Central has no later version of it. -->
      <id>mirror-maker</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>connect-mirror</artifactId>
          <version>4.3.2</version>
        </dependency>
      </dependencies>
    </profile>

    <profile>
      <!-- Only the jars that PySpark lacks. -->
      <id>spark-connector</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.spark</groupId>
          <artifactId>spark-sql-kafka-0-10_2.13</artifactId>
          <version>${spark.version}</version>
        </dependency>
      </dependencies>
      <properties>
        <includeArtifactIds>spark-sql-kafka-0-10_2.13,spark-token-provider-kafka-0-10_2.13,kafka-clients,commons-pool2</includeArtifactIds>
      </properties>
    </profile>

    <profile>
      <id>spark-avro</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.spark</groupId>
          <artifactId>spark-avro_2.13</artifactId>
          <version>${spark.version}</version>
        </dependency>
      </dependencies>
      <properties>
        <includeArtifactIds>spark-avro_2.13</includeArtifactIds>
      </properties>
    </profile>

    <profile>
      <!-- The oldest that an App runs on. It brings its ZooKeeper. -->
      <id>oldest-kafka</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.kafka</groupId>
          <artifactId>kafka_2.13</artifactId>
          <version>2.8.2</version>
        </dependency>
      </dependencies>
    </profile>

    <profile>
      <id>spark-protobuf</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.spark</groupId>
          <artifactId>spark-protobuf_2.13</artifactId>
          <version>${spark.version}</version>
        </dependency>
      </dependencies>
      <properties>
        <includeArtifactIds>spark-protobuf_2.13</includeArtifactIds>
      </properties>
    </profile>
  </profiles>
</project>
